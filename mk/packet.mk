# The BPF program, and the tests and benchmarks that run it.

BUILD_PACKAGES += clang bpftool libbpf-dev libelf-dev zlib1g-dev libcap-dev libsodium-dev libpcap0.8-dev
DEMO_PACKAGES += iproute2 mount util-linux
TEST_PACKAGES += qemu-system-x86 busybox-static cpio iputils-ping wireguard-tools tcpdump
BENCH_PACKAGES += nftables iptables
LIBRARIES += libbpf libcap libsodium libpcap
GENERATED += $(BUILD)/generated/egress.skel.h
GENERATED += $(BUILD)/generated/xdp.skel.h $(BUILD)/generated/clock.skel.h
GENERATED += $(BUILD)/generated/tc.skel.h $(BUILD)/generated/overflow.skel.h

CLANG ?= clang
BPF_FLAGS = -target bpf -mcpu=v3 -std=gnu17 -O2 -g -Ibpf -fdebug-prefix-map=$(CURDIR)=. \
	-idirafter /usr/include/$(shell uname -m)-linux-gnu

$(BUILD)/%.bpf.o: %.bpf.c | build-packages
	@echo "  BPF     $<"
	@mkdir -p $(@D)
	@$(CLANG) $(BPF_FLAGS) $(WARNINGS) -Werror -MD -MP -c -o $@ $<

# Linking leaves the debug information behind, and keeps the BTF.
$(BUILD)/generated/%.skel.h: $(BUILD)/bpf/%.bpf.o
	@mkdir -p $(@D)
	@bpftool gen object $(<:.o=.linked) $<
	@bpftool gen skeleton $(<:.o=.linked) name $*_bpf >$@

tidy/%.bpf.c: TIDY_FLAGS = $(BPF_FLAGS)

INCLUDES += -Itests
PACKET_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/packet/*_test.c))

$(PACKET_TESTS): LDLIBS += -lcmocka
$(PACKET_TESTS): %: %.o $(BUILD)/tests/packet/rig.o $(BUILD)/tests/support/frames.o $(BUILD)/core.a
	@echo "  LINK    $@"
	@$(LINK)

$(BUILD)/tests/bench/xdp_timer $(BUILD)/tests/bench/frame_sender: $(BUILD)/tests/support/frames.o

$(BUILD)/linux-%/vmlinuz: scripts/unpack-linux
	@scripts/unpack-linux $* $(@D)

# One at a time, since each takes apt's lock.
$(BUILD)/linux-6.12/vmlinuz: | $(BUILD)/linux-6.1/vmlinuz

test-tools: $(PACKET_TESTS) $(BUILD)/linux-6.1/vmlinuz $(BUILD)/linux-6.12/vmlinuz
bench-tools: $(BUILD)/tests/bench/peers.bpf.o

$(BUILD)/user/cli/init.o: $(wildcard policy/*.yaml)
