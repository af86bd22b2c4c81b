# The protocols (user/serve/), and what ships for them in contrib/.
#
# sudo make test-conda   runs the tests whose peers come from conda-forge; needs micromamba

BUILD_PACKAGES += 'libllhttp-dev|node-llhttp' libsodium-dev libnghttp2-dev libprotobuf-c-dev \
	protobuf-c-compiler
# Other builds of Node.js bring their own npm, and conflict with Debian's.
NPM_PACKAGE := $(if $(shell command -v npm),,npm)
TEST_PACKAGES += nginx caddy haproxy redis-tools python3-redis python3-grpcio python3-protobuf \
	protobuf-compiler python3-yaml $(NPM_PACKAGE)
BENCH_PACKAGES += wrk nginx haproxy redis-server redis-tools $(NPM_PACKAGE)
LINT_PACKAGES += $(NPM_PACKAGE)
LIBRARIES += libsodium libnghttp2 libprotobuf-c

# Debian 12 has no llhttp library, but its node-llhttp holds the C sources.
ifeq ($(shell $(PKG_CONFIG) --exists libllhttp 2>/dev/null && echo found),found)
LIBRARIES += libllhttp
else
INCLUDES += -isystem /usr/share/include/llhttp
CORE_OBJECTS += $(addprefix $(BUILD)/llhttp/,api.o http.o llhttp.o)

$(BUILD)/llhttp/%.o: /usr/share/llhttp/%.c
	@echo "  CC      $<"
	@mkdir -p $(@D)
	@$(CC) -I/usr/share/include/llhttp $(CPPFLAGS) $(CFLAGS) -c -o $@ $<
endif

PROTOS := $(patsubst contrib/envoy/%.proto,$(BUILD)/generated/%.pb-c,$(wildcard contrib/envoy/*.proto))
GENERATED += $(PROTOS:=.h)
CORE_OBJECTS += $(PROTOS:=.o)

# The package's name is not on the wire, and would be in front of every name in the C.
$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: contrib/envoy/%.proto | build-packages
	@echo "  PROTOC  $<"
	@mkdir -p $(@D)
	@sed '/^package /d' $< >$(@D)/$*.proto
	@protoc-c --proto_path=$(@D) --c_out=$(@D) $*.proto

$(BUILD)/generated/%.pb-c.o: $(BUILD)/generated/%.pb-c.c
	@$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

CONDA_TOOLS += traefik grpcurl redis-py

$(TOOLS)/conda/installed:
	@command -v micromamba >/dev/null || { echo "$(CONDA_TOOLS) come from conda-forge:" \
		"install micromamba, the conda package manager, on root's PATH." >&2; false; }
	@echo "Installing from conda-forge into $(@D): $(CONDA_TOOLS)"
	@micromamba create -q -y -p $(abspath $(@D)) --override-channels -c conda-forge $(CONDA_TOOLS)
	@touch $@

.PHONY: test-conda
test-conda: $(TOOLS)/conda/installed
	@$(MAKE) test MARKED=conda

$(TOOLS)/node/installed: tests/node/package.json tests/node/package-lock.json
	@echo "Installing from npm into $(@D): the packages of $<"
	@mkdir -p $(@D)
	@cp $^ $(@D)
	@cd $(@D) && npm ci --silent --ignore-scripts --no-audit --no-fund
	@touch $@

test-tools: $(TOOLS)/node/installed
bench-tools: $(TOOLS)/node/installed

SCRIPTS := $(shell find contrib tests -name node_modules -prune -o -name '*.js' -print)

.PHONY: lint-scripts
lint-files: $(if $(FILES),$(if $(filter %.js %.ts,$(FILES)),lint-scripts),lint-scripts)
lint-scripts: $(TOOLS)/node/installed
	@echo "  ESLINT  $(SCRIPTS)"
	@NODE_PATH=$(TOOLS)/node/node_modules $(TOOLS)/node/node_modules/.bin/eslint \
		-c tests/node/eslint.config.js $(SCRIPTS)
	@echo "  TSC     contrib/express"
	@$(TOOLS)/node/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --target es2022 \
		--module commonjs --esModuleInterop --baseUrl $(TOOLS)/node/node_modules/@types \
		--typeRoots $(TOOLS)/node/node_modules/@types --types node contrib/express/index.js
