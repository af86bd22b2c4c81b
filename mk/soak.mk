# sudo make soak  keeps up load and faults for SOAK_SECONDS, in network namespaces of its own

SOAK_SECONDS ?= 600
SOAK_SEED ?= 1
SOAK_PACKAGES := python3-pytest python3-redis python3-grpcio redis-server nginx-dev

.PHONY: soak
soak:
	@scripts/packages install $(BUILD_PACKAGES) $(DEMO_PACKAGES) $(SOAK_PACKAGES)
	@$(MAKE) $(JOBS) all flood-tools $(BUILD)/tests/bench/frame_sender
	@PYTHONPATH=tests:tests/system RATEWEIR_BUILD=$(BUILD) GRPC_ENABLE_FORK_SUPPORT=0 \
		unshare --net $(PYTHON) -B tests/soak/soak.py $(SOAK_SECONDS) $(SOAK_SEED)
