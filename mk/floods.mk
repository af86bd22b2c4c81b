# The forged floods and the servers that `make bench BENCH=floods`, the tests and the demo share.

DEMO_PACKAGES += ethtool nftables nginx
TEST_PACKAGES += nsd
BENCH_PACKAGES += nsd

FLOOD_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/floods/*.c))

$(FLOOD_PROGRAMS): %: %.o $(BUILD)/core.a
	@echo "  LINK    $@"
	@$(LINK)

.PHONY: flood-tools
flood-tools: $(FLOOD_PROGRAMS)
test-tools bench-tools sanitize-programs: flood-tools

$(BUILD)/tests/unit/attack_test: $(BUILD)/tests/support/simulation.o $(BUILD)/tests/support/frames.o
