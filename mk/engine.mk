# The request limiter: its policy, algorithms, store and engine.
BUILD_PACKAGES += libcsv-dev libsodium-dev libsqlite3-dev libssl-dev libxxhash-dev tzdata
TEST_PACKAGES += libfaketime
BENCH_PACKAGES += time redis-tools
LIBRARIES += libcrypto libsodium sqlite3 libxxhash
# It has no pkg-config file.
LDLIBS += -lcsv
