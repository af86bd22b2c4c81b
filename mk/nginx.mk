# The nginx module. `make` builds it wherever Debian's nginx-dev is installed.

TEST_PACKAGES += nginx-dev curl
# The newest of each, for the snippets' tests.
CONDA_TOOLS += nginx caddy
$(TOOLS)/conda/installed: mk/nginx.mk
BENCH_PACKAGES += nginx-dev libnginx-mod-http-lua lua-nginx-redis caddy

NGINX_SOURCE := /usr/share/nginx/src
HAS_NGINX := $(wildcard $(NGINX_SOURCE)/conf_flags)
MODULE := ngx_http_rateweir_module.so
MODULE_DIRECTORY := contrib/nginx-module
# What nginx's configure writes: the headers of its build, and the list of modules in ours.
NGINX_BUILD := $(BUILD)/nginx
MODULE_LIST := $(NGINX_BUILD)/objs/$(MODULE:.so=_modules.c)
MODULE_SOURCES := $(wildcard $(MODULE_DIRECTORY)/*.c) $(MODULE_LIST)
MODULE_FLAGS = -std=gnu17 -Iuser -isystem $(NGINX_BUILD)/objs $(CPPFLAGS) $(WARNINGS) \
	$(patsubst %,-isystem $(NGINX_SOURCE)/src/%,core event event/modules event/quic os/unix \
		http http/modules http/v2 http/v3)

# With the options of the installed nginx, whose structures the module must agree on. Its headers are
# replaced when it is upgraded.
$(MODULE_LIST): $(MODULE_DIRECTORY)/config $(NGINX_SOURCE)/conf_flags $(NGINX_SOURCE)/src/core/nginx.h
	@echo "  CONF    $(NGINX_BUILD)"
	@mkdir -p $(NGINX_BUILD)
	@ln -sf $(NGINX_SOURCE)/auto $(NGINX_SOURCE)/src $(NGINX_BUILD)
	@cd $(NGINX_BUILD) && env -u CC -u CFLAGS bash -c '. $(NGINX_SOURCE)/conf_flags && \
		sh $(NGINX_SOURCE)/configure "$${NGX_CONF_FLAGS[@]}" --add-dynamic-module="$$0"' \
		'$(CURDIR)/$(MODULE_DIRECTORY)' >configure.log || { tail configure.log; false; }

$(BUILD)/$(MODULE) $(BUILD)/asan/$(MODULE): $(MODULE_SOURCES) $(wildcard $(MODULE_DIRECTORY)/*.h) \
		user/base/text.h
	@echo "  CC      $@"
	@mkdir -p $(@D)
	@$(CC) $(MODULE_FLAGS) -Werror $(CFLAGS) $(LDFLAGS) -fPIC -shared -o $@ $(MODULE_SOURCES)

# The tests load this one, into an nginx that has gcc's runtime preloaded.
$(BUILD)/asan/$(MODULE): override CC = gcc
$(BUILD)/asan/$(MODULE): override CFLAGS = -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

all: $(if $(HAS_NGINX),$(BUILD)/$(MODULE))
test-tools sanitize-programs: $(BUILD)/asan/$(MODULE)

$(BUILD)/tests/fuzz/nginx_reply_fuzz: $(BUILD)/$(MODULE_DIRECTORY)/reply.o
$(BUILD)/$(MODULE_DIRECTORY)/reply.o: $(MODULE_DIRECTORY)/reply.h
INCLUDES += -Icontrib

$(patsubst %,tidy/%,$(wildcard $(MODULE_DIRECTORY)/*.c)): $(MODULE_LIST)
tidy/$(MODULE_DIRECTORY)/%: TIDY_FLAGS = $(MODULE_FLAGS)
