# The systemd service.
BUILD_PACKAGES += libsystemd-dev
LIBRARIES += libsystemd
