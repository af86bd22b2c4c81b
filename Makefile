# make             builds build/rateweir, and installs nothing
# sudo make demo   shows it at work in network namespaces of its own
# sudo make test   runs every test that needs nothing from conda-forge
# sudo make bench  measures it against its peers (BENCH=packets picks one table; ARGS="..." goes to it)
# make lint        checks format and style (FILES="..." picks some)
#
# CC, CLANG (for the XDP program), PKG_CONFIG, CFLAGS, LDFLAGS and BUILD may be set as usual.
#
# demo, test, bench and lint first install the Debian packages that they lack. Each file in mk/
# adds one area's libraries, packages and rules, and says at its top what targets it brings.

VERSION := 0.2.0
BUILD ?= build
PKG_CONFIG ?= pkg-config
PYTHON := /usr/bin/python3
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-print-directory
JOBS = $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))
export PATH := $(PATH):/usr/sbin:/sbin

BUILD_PACKAGES := gcc libc6-dev pkg-config libyaml-dev libevent-dev libjansson-dev zlib1g-dev
DEMO_PACKAGES := python3 python3-yaml
TEST_PACKAGES := libcmocka-dev python3-pytest
BENCH_PACKAGES := time
LINT_PACKAGES := clang-format clang-tidy flake8
# Names for pkg-config.
LIBRARIES := yaml-0.1 libevent_core jansson zlib
# Headers that must be made before anything is compiled.
GENERATED :=
# Test peers that Debian does not package go here, and nowhere else.
TOOLS := $(BUILD)/tools

SOURCES := $(wildcard user/*/*.c user/*/*/*.c)
# All of the program but its command line, for tests and benchmarks to link.
CORE_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out user/cli/%,$(SOURCES)))
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter user/cli/%,$(SOURCES)))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*_test.c))
BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(filter-out %.bpf.c,$(wildcard tests/bench/*.c)))
BENCH ?= $(patsubst tests/bench/bench_%.py,%,$(wildcard tests/bench/bench_*.py))

include $(sort $(wildcard mk/*.mk))

CFLAGS ?= -O2 -g -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong
LDFLAGS ?= -Wl,-z,relro,-z,now
WARNINGS := -Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 -Wno-format-nonliteral
COMPILE_FLAGS = -std=gnu17 -D_GNU_SOURCE -DRATEWEIR_VERSION='"$(VERSION)"' -Iuser -Ibpf \
	-isystem $(BUILD)/generated $(INCLUDES) $(shell $(PKG_CONFIG) --cflags $(LIBRARIES)) $(CPPFLAGS)
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -Wl,--as-needed -o $@ $(filter-out %.a,$^) $(filter %.a,$^) \
	$(shell $(PKG_CONFIG) --libs $(LIBRARIES)) $(LDLIBS) -lm

.PHONY: all demo test test-programs test-tools bench bench-programs bench-tools lint lint-files \
	format clean build-packages

all: $(BUILD)/rateweir

$(BUILD)/rateweir: $(CLI_OBJECTS) $(BUILD)/core.a
	@echo "  LINK    $@"
	@$(LINK)

$(BUILD)/core.a: $(CORE_OBJECTS)
	@$(RM) $@
	@$(AR) qcs $@ $^

# These hold the version.
$(BUILD)/user/cli/main.o $(BUILD)/user/daemon/daemon.o $(BUILD)/user/daemon/changes.o: Makefile

$(BUILD)/user/%.o: WARNINGS += -Werror
$(BUILD)/%.o: %.c | $(GENERATED) build-packages
	@echo "  CC      $<"
	@mkdir -p $(@D)
	@$(CC) $(COMPILE_FLAGS) $(WARNINGS) $(CFLAGS) -MD -MP -c -o $@ $<

build-packages:
	@scripts/packages check $(BUILD_PACKAGES)

$(UNIT_TESTS): LDLIBS += -lcmocka
$(UNIT_TESTS) $(BENCH_PROGRAMS): %: %.o $(BUILD)/core.a
	@echo "  LINK    $@"
	@$(LINK)

test-programs: all $(UNIT_TESTS) test-tools
bench-programs: all $(BENCH_PROGRAMS) bench-tools

demo:
	@scripts/packages install $(BUILD_PACKAGES) $(DEMO_PACKAGES)
	@$(MAKE) $(JOBS) all flood-tools
	@PYTHONPATH=tests RATEWEIR_BUILD=$(BUILD) $(PYTHON) -B tests/demo.py

test: MARKED := not conda
test:
	@scripts/packages install $(BUILD_PACKAGES) $(DEMO_PACKAGES) $(TEST_PACKAGES)
	@$(MAKE) $(JOBS) test-programs
	RATEWEIR_BUILD=$(BUILD) $(PYTHON) -B -m pytest -m '$(MARKED)' $(TESTS)

bench:
	@scripts/packages install $(BUILD_PACKAGES) $(DEMO_PACKAGES) $(BENCH_PACKAGES)
	@$(MAKE) $(JOBS) bench-programs
	@for name in $(BENCH); do \
		PYTHONPATH=tests RATEWEIR_BUILD=$(BUILD) $(PYTHON) -B tests/bench/bench_$$name.py $(ARGS) || exit; done

FILES ?= $(shell find bpf user tests scripts contrib -name node_modules -prune -o \
	\( -name '*.[ch]' -o -name '*.py' \) -print)
C_FILES = $(filter %.c %.h,$(FILES))

lint:
	@scripts/packages install $(BUILD_PACKAGES) $(TEST_PACKAGES) $(LINT_PACKAGES)
	@$(MAKE) $(JOBS) lint-files

lint-files: $(addprefix tidy/,$(filter %.c,$(FILES)))
	@$(PYTHON) scripts/check_includes.py
	@$(if $(C_FILES),clang-format --dry-run --Werror $(C_FILES))
	@$(if $(filter %.py,$(FILES)),$(PYTHON) -m flake8 $(filter %.py,$(FILES)))

TIDY_FLAGS = $(COMPILE_FLAGS) $(WARNINGS)
tidy/%: % $(GENERATED)
	@echo "  TIDY    $<"
	@report=$$(clang-tidy --quiet $< -- $(TIDY_FLAGS) 2>&1) || { echo "$$report"; false; }

format:
	@clang-format -i $(C_FILES)

clean:
	$(RM) -r $(BUILD)

-include $(shell find $(BUILD)/user $(BUILD)/bpf $(BUILD)/tests -name '*.d' 2>/dev/null)
