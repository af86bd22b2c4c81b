# The store of a fleet (user/store/redis/).
BUILD_PACKAGES += libhiredis-dev libssl-dev
TEST_PACKAGES += redis-server openssl
BENCH_PACKAGES += python3-redis openssl
LIBRARIES += hiredis openssl libevent_openssl libevent_extra
CONDA_TOOLS += valkey-server

$(TOOLS)/conda/installed: mk/fleet.mk
$(BUILD)/user/store/redis/scripts.o: $(wildcard user/store/redis/*.lua user/store/redis/usage/*.lua)
