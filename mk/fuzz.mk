# Fuzzing, and the tests under the sanitizers. Both use a second build, in $(SANITIZED).
#
# make fuzz            runs each target of tests/fuzz/ for FUZZ_SECONDS (FUZZ="http resp" picks some)
# sudo make sanitize   runs the tests under ASan and UBSan (TESTS picks some)

FUZZ_PACKAGES := python3 libclang-rt-dev llvm
TEST_PACKAGES += $(FUZZ_PACKAGES)

FUZZ ?= $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_SECONDS ?= 600

SANITIZED := $(BUILD)/sanitized
# Warnings are for the first build to refuse.
SANITIZER_FLAGS := -Wno-error -O1 -gline-tables-only -fno-omit-frame-pointer \
	-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
SANITIZED_MAKE = $(MAKE) $(JOBS) BUILD=$(SANITIZED) CC=$(CLANG) CFLAGS='$(SANITIZER_FLAGS)'

# The rig stands in for these, wherever the product calls them.
FUZZ_WRAPPED := input_open clock_gettime arc4random_buf
FUZZERS := $(FUZZ:%=$(BUILD)/tests/fuzz/%_fuzz)

$(FUZZERS): %: %.o $(BUILD)/tests/fuzz/rig.o $(BUILD)/tests/fuzz/talk.o $(BUILD)/core.a
	@echo "  LINK    $@"
	@$(LINK) -fsanitize=fuzzer $(FUZZ_WRAPPED:%=-Wl,--wrap=%)

STAGED_FUZZERS := $(BUILD)/tests/fuzz/redis_fuzz $(BUILD)/tests/fuzz/meter_fuzz
$(STAGED_FUZZERS): $(BUILD)/tests/fuzz/stage.o
$(STAGED_FUZZERS): FUZZ_WRAPPED += bufferevent_socket_new bufferevent_socket_connect \
	getaddrinfo freeaddrinfo worker_submit event_add event_free

.PHONY: fuzz fuzzers fuzz-programs sanitize sanitize-programs

# These two are goals of the second build.
fuzz-programs: $(FUZZERS)
sanitize-programs: all $(patsubst %.c,$(BUILD)/%,$(wildcard tests/*/*_test.c))

fuzzers:
	+@$(SANITIZED_MAKE) fuzz-programs

test-tools: fuzzers

fuzz:
	@scripts/packages install $(BUILD_PACKAGES) $(FUZZ_PACKAGES)
	@$(MAKE) fuzzers
	@PYTHONPATH=tests RATEWEIR_BUILD=$(BUILD) $(PYTHON) -B tests/fuzz/fuzzing.py $(FUZZ_SECONDS) $(FUZZ)

# A small quarantine keeps the tests of memory use meaningful. An allocator that never gives memory
# back reads no clock, which under libfaketime would deadlock.
ASAN_SETTINGS = log_path=$(REPORTS)/report:quarantine_size_mb=4:allocator_release_to_os_interval_ms=-1

# A report fails the run even if it came from a process whose end no test looked at. Other kernels are
# left out: their test is of the verifier, and emulation is slow enough as it is.
REPORTS = $(abspath $(SANITIZED))/reports
sanitize:
	@scripts/packages install $(BUILD_PACKAGES) $(DEMO_PACKAGES) $(TEST_PACKAGES)
	@$(MAKE) $(JOBS) $(TOOLS)/conda/installed $(TOOLS)/node/installed $(TOOLS)/banning/unpacked
	+@$(SANITIZED_MAKE) sanitize-programs
	@ln -sfn $(abspath $(TOOLS)) $(SANITIZED)/tools
	@$(RM) -r $(REPORTS) && mkdir -m 1777 $(REPORTS)
	@RATEWEIR_BUILD=$(SANITIZED) ASAN_OPTIONS=$(ASAN_SETTINGS) \
		UBSAN_OPTIONS=print_stacktrace=1 $(PYTHON) -B -m pytest \
		-k 'not emulated_linux and not test_drivers' $(or $(TESTS),tests/unit tests/packet tests/system); \
		status=$$?; ! grep -r '' $(REPORTS) && exit $$status
