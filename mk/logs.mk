# Access logs (user/logs/), and the tools that ban from them.

# Installing crowdsec would register this machine with its makers' service, and fail2ban would bring
# a jail for SSH. So they are only unpacked.
BAN_TOOLS := fail2ban crowdsec crowdsec-custom-bouncer

$(TOOLS)/banning/unpacked:
	@echo "Unpacking Debian's $(BAN_TOOLS) into $(@D)"
	@$(RM) -r $(@D) && mkdir -p $(@D)
	@cd $(@D) && apt-get download -qq -o APT::Sandbox::User=root $(BAN_TOOLS) && \
		for package in *.deb; do dpkg-deb -x $$package . && rm $$package || exit; done
	@touch $@

test-tools bench-tools: $(TOOLS)/banning/unpacked
