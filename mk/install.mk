# sudo make install       the command, its service, manual, presets, proxy snippets and nginx module
# sudo make uninstall     detaches the filter and removes those; the policy and the state stay
# sudo make deb           builds the Debian packages into build/
# sudo make test-install  proves both in a clean Debian 12, and boots the service under QEMU

BUILD_PACKAGES += libsystemd-dev
LIBRARIES += libsystemd
MANUAL_PACKAGES := lowdown
DEB_PACKAGES := build-essential debhelper nginx-dev
TEST_PACKAGES += $(MANUAL_PACKAGES) bash-completion man-db systemd
CLEAN_ROOT_PACKAGES := debootstrap git lintian python3-pytest qemu-system-x86 cpio
CONDA_TOOLS += kubernetes-server kubernetes-client etcd
$(TOOLS)/conda/installed: mk/install.mk

PREFIX ?= /usr/local
SYSTEM_PREFIX := $(filter /usr /usr/local,$(PREFIX:/=))
BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
SYSCONFDIR ?= $(if $(SYSTEM_PREFIX),/etc,$(PREFIX)/etc)
NGINXDIR ?= $(PREFIX)/lib/nginx/modules
UNITDIR ?= $(PREFIX)/lib/systemd/system
# Set when installing for this machine, rather than into a package or someone's home.
LIVE := $(if $(DESTDIR),,$(SYSTEM_PREFIX))

COMMAND_PAGES := $(patsubst %,docs/%.md,commands flooded attacks live-rules changes bans billing replay logs monitoring operating)
POLICY_PAGES := $(patsubst %,docs/%.md,policy packets requests tickets identity algorithms listeners fleet)
MANUALS := $(BUILD)/man/rateweir.8 $(BUILD)/man/rateweir-policy.5
SNIPPETS := openapi nginx caddy traefik haproxy envoy express fail2ban prometheus grafana containers

.PHONY: install installable uninstall deb test-install

$(BUILD)/man/rateweir.8: $(COMMAND_PAGES) scripts/manual mk/install.mk
	@echo "  MAN     $@"
	@mkdir -p $(@D)
	@scripts/manual rateweir 8 $(VERSION) 'limit the rate of packets and requests' \
		'**rateweir** [*COMMAND*] [*OPTIONS*]' \
		'**rateweir-policy**(5), and the whole manual in *share/doc/rateweir*.' \
		$(COMMAND_PAGES) >$@

$(BUILD)/man/rateweir-policy.5: $(POLICY_PAGES) scripts/manual mk/install.mk
	@echo "  MAN     $@"
	@mkdir -p $(@D)
	@scripts/manual rateweir-policy 5 $(VERSION) 'the policy file of Rateweir' \
		'*/etc/rateweir/policy.yaml*' \
		'**rateweir**(8), and the whole manual in *share/doc/rateweir*.' $(POLICY_PAGES) >$@

installable: all $(MANUALS)

SHARE = $(DESTDIR)$(DATADIR)
UNITS = $(DESTDIR)$(UNITDIR)
SYSUSERS = $(DESTDIR)$(PREFIX)/lib/sysusers.d/rateweir.conf
SYSTEMD_RUNS := [ -d /run/systemd/system ]
HAS_SERVICE = $(SYSTEMD_RUNS) && [ -e $(UNITS)/rateweir.service ]

install:
	@scripts/packages $(if $(LIVE),install,check) $(BUILD_PACKAGES) $(MANUAL_PACKAGES)
	@$(MAKE) $(JOBS) installable
	install -D -t $(DESTDIR)$(BINDIR) $(BUILD)/rateweir
	$(if $(HAS_NGINX),install -Dm644 -t $(DESTDIR)$(NGINXDIR) $(BUILD)/$(MODULE))
	install -d $(DESTDIR)$(SYSCONFDIR)/rateweir
	install -Dm644 -t $(SHARE)/man/man8 $(BUILD)/man/rateweir.8
	install -Dm644 -t $(SHARE)/man/man5 $(BUILD)/man/rateweir-policy.5
	install -Dm644 contrib/bash/rateweir $(SHARE)/bash-completion/completions/rateweir
	find policy $(SNIPPETS:%=contrib/%) -name node_modules -prune -o -type f \
		-exec install -Dm644 {} $(SHARE)/rateweir/{} \;
	install -D -t $(SHARE)/rateweir/contrib/crowdsec contrib/crowdsec/rateweir-bouncer
	find README.md docs -type f -exec install -Dm644 {} $(SHARE)/doc/rateweir/{} \;
	ln -sf ../../rateweir/policy ../../rateweir/contrib $(SHARE)/doc/rateweir/
	install -Dm644 contrib/systemd/sysusers.conf $(SYSUSERS)
	install -Dm644 -t $(UNITS) contrib/systemd/run-rateweir-bpf.mount
	sed 's|@BINDIR@|$(BINDIR)|; s|@SYSCONFDIR@|$(SYSCONFDIR)|' contrib/systemd/rateweir.service.in \
		| install -m644 /dev/stdin $(UNITS)/rateweir.service
	sed 's|@BINDIR@|$(BINDIR)|' contrib/systemd/rateweir-follow@.service.in \
		| install -m644 /dev/stdin $(UNITS)/rateweir-follow@.service
ifneq ($(LIVE),)
	if command -v systemd-sysusers >/dev/null; then systemd-sysusers $(SYSUSERS); fi
	if $(SYSTEMD_RUNS); then systemctl daemon-reload && systemctl try-restart rateweir.service; fi
endif

uninstall:
ifneq ($(LIVE),)
	if $(HAS_SERVICE); then systemctl disable --now rateweir.service; fi
	if [ -x $(BINDIR)/rateweir ]; then $(BINDIR)/rateweir detach; fi
	if $(HAS_SERVICE); then systemctl stop run-rateweir-bpf.mount; fi
endif
	$(RM) $(DESTDIR)$(BINDIR)/rateweir $(SHARE)/man/man8/rateweir.8 \
		$(SHARE)/man/man5/rateweir-policy.5 $(SHARE)/bash-completion/completions/rateweir \
		$(SYSUSERS) $(UNITS)/rateweir.service $(UNITS)/run-rateweir-bpf.mount \
		$(UNITS)/rateweir-follow@.service
	$(RM) $(DESTDIR)$(NGINXDIR)/$(MODULE)
	$(RM) -r $(SHARE)/rateweir $(SHARE)/doc/rateweir
ifneq ($(LIVE),)
	if $(SYSTEMD_RUNS); then systemctl daemon-reload; fi
endif

# Debian's tools write beside the source tree, so they are given a copy of it.
deb:
	@scripts/packages install $(BUILD_PACKAGES) $(MANUAL_PACKAGES) $(DEB_PACKAGES)
	@$(RM) -r $(BUILD)/deb
	@mkdir -p $(BUILD)/deb/rateweir
	@cp -R Makefile LICENSE README.md bpf contrib debian docs mk policy scripts tests user \
		$(BUILD)/deb/rateweir
	cd $(BUILD)/deb/rateweir && env -u MAKEFLAGS -u BUILD dpkg-buildpackage --build=binary --no-sign
	@cp $(BUILD)/deb/*rateweir_*.deb $(BUILD)
	@ls $(BUILD)/*rateweir_$(VERSION)_*.deb

test-install:
	@scripts/packages install $(CLEAN_ROOT_PACKAGES)
	@$(MAKE) $(BUILD)/linux-6.1/vmlinuz
	RATEWEIR_BUILD=$(BUILD) $(PYTHON) -B -m pytest tests/install/prove_install.py $(TESTS)
