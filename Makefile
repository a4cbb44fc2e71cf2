# A thin front for Meson. Each target first installs the Debian packages that it lacks.
MESON_OPTIONS ?=
PYTEST_OPTIONS ?=
PREFIX ?= /usr/local
DESTDIR ?=
TEST_PYTHON = $(firstword $(wildcard /usr/bin/python3) python3)
PYTEST = tests/isolate $(TEST_PYTHON) -m pytest $(PYTEST_OPTIONS)
test_files = $(wildcard $(patsubst %,tests/e2e/*/test_%.py,$(1)))
# One file for each main path.
SMOKE_SUITE = $(call test_files,allowlist boundary broker gateway git policy record running undo)
# Where the C code reads hostile bytes or juggles lifetimes, so that the sanitizers can find more.
SANITIZED_SUITE = $(call test_files,approvals attest broker broker_budgets broker_rules \
	egress false_init faults following gateway host host_cuts services undo violations)
# What must hold on every tier.
SHARED_SUITE = $(call test_files,violations allowlist approvals boundary changes clients cp \
	egress following gateway git git_identity limits mcp referrals running staged synced terminal \
	undo view)
# And where the host's own folders can be shown.
DIRECT_SUITE = $(call test_files,dialog direct executed grants image_run secret_names \
	toolchains)
# The part of those that shows the boundary itself.
GVISOR_SUITE = $(call test_files,allowlist boundary following gateway limits view violations)
# These have targets of their own.
SPECIAL_SUITES = $(call test_files,image_chain kata kvm nomad stress_*)
VM_TESTS ?= tests/e2e
RUNTIMES ?= qemu-tcg docker:runc docker:runsc podman:crun ssh:native ssh:runsc ssh:qemu-tcg
SLOWER_SUITES = test-extended test-sanitized test-gvisor test-tiers test-images test-nomad \
	test-kvm stress fuzz lint-deep cross-arm64 test-install test-vm

.PHONY: all sanitized faults demo unit check test test-all test-tools $(SLOWER_SUITES)
.PHONY: gvisor microvm lint lint-quick format docs bench apparmor clean install uninstall deb

all:
	@scripts/install-packages build
	@test -e build/build.ninja || meson setup build $(MESON_OPTIONS)
	@ninja -C build

sanitized:
	@scripts/install-packages build
	@test -e build-sanitized/build.ninja || \
		meson setup build-sanitized -Db_sanitize=address,undefined -Doptimization=1 $(MESON_OPTIONS)
	@ninja -C build-sanitized

# Under sudo the build is still its owner's, so that the next plain make works.
install:
	@scripts/install-packages build
	@scripts/as-builder $(MAKE) --no-print-directory all MESON_OPTIONS="$(MESON_OPTIONS)"
	@packaging/install build "$(PREFIX)" "$(DESTDIR)"

uninstall:
	@packaging/uninstall "$(PREFIX)" "$(DESTDIR)"

deb: all
	@scripts/install-packages deb
	@packaging/make-deb

cross-arm64:
	@scripts/install-packages build
	@scripts/install-packages cross
	@scripts/cross-arm64 $(MESON_OPTIONS)

demo: all
	@scripts/install-packages demo
	@scripts/install-gvisor || echo "make: without gVisor, only the container tier works"
	@scripts/install-apparmor-profile --offer
	@scripts/demo

unit: all
	build/tests/unit/unit-tests

check: unit
	@scripts/install-packages check
	@scripts/install-apparmor-profile --offer
	$(PYTEST) -m "not slow and not extended" --only=user $(SMOKE_SUITE)

test-tools:
	@scripts/install-packages check
	@scripts/install-packages test || echo "make: tests that need a missing program will be skipped"
	@scripts/install-gvisor || echo "make: tests that need gVisor will be skipped"
	@scripts/install-mcp-clients || echo "make: tests that need the MCP clients will be skipped"
	@scripts/install-model-sdks || echo "make: tests that need the model SDKs will be skipped"
	@scripts/install-inspect || echo "make: tests that need Inspect will be skipped"
	@scripts/install-claude-code || echo "make: tests that need Claude Code will be skipped"
	@scripts/install-image-tools || echo "make: tests that need cosign or a scanner will be skipped"
	@scripts/install-kernel >/dev/null || echo "make: tests that need a kernel will be skipped"

# The builds that tests/faults makes faulty.
faults: all
	@scripts/install-apparmor-profile --offer
	@ninja -C build faults

test: faults sanitized test-tools
	ASAN_OPTIONS=quarantine_size_mb=16 build-sanitized/tests/unit/unit-tests
	$(PYTEST) -m "not extended" tests/e2e
	CORDON_BUILD=build-sanitized $(PYTEST) -m "not slow and not extended" --only=user $(SANITIZED_SUITE)
	$(PYTEST) --runtime=runsc -m "not slow and not extended" --only=user $(GVISOR_SUITE)

# One after another, since each takes the whole machine. It goes on after a failure.
test-all:
	@failed=; for suite in unit test $(SLOWER_SUITES); do \
		$(MAKE) --no-print-directory $$suite || failed="$$failed $$suite"; \
	done; [ -z "$$failed" ] || { echo "make: these failed:$$failed" >&2; exit 1; }

# MicroVMs, large inputs, long waits, and long builds inside a sandbox.
test-extended: faults test-tools
	@scripts/install-agent-clients || echo "make: tests that need the other agent clients will be skipped"
	@scripts/install-packages extended || echo "make: the test of plots will be skipped"
	@scripts/install-harbor || echo "make: tests that need Harbor will be skipped"
	$(PYTEST) -m extended $(SPECIAL_SUITES:%=--ignore=%) tests/e2e

test-sanitized: faults sanitized test-tools
	CORDON_BUILD=build-sanitized $(PYTEST) -m "not slow and not extended" --only=user tests/e2e

test-gvisor: all test-tools
	$(PYTEST) --runtime=runsc -m "not slow and not extended" $(SHARED_SUITE) $(DIRECT_SUITE)

# The shared suite on the runtimes that work on copies.
test-tiers: all test-tools
	set -e; for runtime in $(RUNTIMES); do \
		$(PYTEST) --runtime=$$runtime -m "not slow and not extended" --only=user $(SHARED_SUITE); \
	done

# qemu, firecracker if it is on the PATH, and the Kata in the folder KATA, on the KVM of an emulated host.
test-kvm: all test-tools
	@[ -z "$$KATA" ] || scripts/install-new-docker
	$(PYTEST) -n 0 $(call test_files,kvm kata)

# An image's whole way, from mmdebstrap to a run, with a Debian mirror of its own.
test-images: all test-tools
	@scripts/install-image-tools --mirror
	$(PYTEST) tests/e2e/images/test_image_chain.py

# Batches on a real Nomad: one server and two clients, on loopback.
test-nomad: all test-tools
	@scripts/install-nomad
	$(PYTEST) -n 0 tests/e2e/agents/test_nomad.py

# The suite as an ordinary user of an emulated Debian 12, with systemd and version 2 cgroups.
test-vm: faults
	@scripts/install-packages vm
	@scripts/install-gvisor
	tests/vm/run -n 2 -m "not slow and not extended" $(PYTEST_OPTIONS) $(VM_TESTS)

# Kills and shortages. STRESS_SEED=2 draws other moments. One process, which adopts all orphans.
stress: all test-tools
	$(PYTEST) -n 0 tests/e2e/stress/test_stress_*.py

# Each way to install, in fresh Debian 12 roots.
test-install:
	@scripts/install-packages test-install
	tests/install/run

gvisor:
	@scripts/install-gvisor

# IMAGE=sha256:... takes a stored image in place of a new one.
microvm: all
	@scripts/install-packages microvm
	@IMAGE=$(IMAGE) scripts/prepare-microvm build/cordon build/microvm.yaml .tools

# A short seeded pass. FUZZ_SECONDS=600 searches for that long in each of FUZZ_TARGETS, or in all.
fuzz:
	@scripts/install-packages build
	@scripts/install-packages fuzz
	@FUZZ_SECONDS=$(FUZZ_SECONDS) tests/fuzz/run $(FUZZ_TARGETS)

lint: lint-quick
	@scripts/tidy

lint-deep: lint-quick
	@scripts/tidy --deep

lint-quick: all
	@scripts/install-packages lint
	@scripts/lint

format:
	@scripts/install-packages lint
	@scripts/lint --fix

# Rewrites the parts of docs/ that come from the program's own tables.
docs: all
	@scripts/update-docs.py

bench: all
	@scripts/install-packages bench
	@scripts/install-gvisor
	@scripts/install-kernel >/dev/null
	@scripts/install-sandlock
	@scripts/install-packages vm && tests/vm/make-root .tools/vm
	@scripts/install-inspect && scripts/install-new-docker
	@tests/isolate $(TEST_PYTHON) bench/run.py

apparmor: all
	@scripts/install-apparmor-profile

clean:
	rm -rf build build-sanitized build-fuzz build-arm64 .tools
