# The request limiter: its policy, algorithms, store and engine.
BUILD_PACKAGES += libcsv-dev libmaxminddb-dev libsodium-dev libsqlite3-dev libssl-dev libxxhash-dev \
	tzdata
TEST_PACKAGES += libfaketime python3-jsonschema mmdb-bin python3-jwt python3-cryptography
BENCH_PACKAGES += time redis-tools python3-jwt python3-cryptography valgrind
LIBRARIES += libcrypto libmaxminddb libsodium sqlite3 libxxhash
# It has no pkg-config file.
LDLIBS += -lcsv
