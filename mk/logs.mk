# Access logs (user/logs/), and the tools that ban from them.

BUILD_PACKAGES += zlib1g-dev
LIBRARIES += zlib
