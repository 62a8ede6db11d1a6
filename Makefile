# make               a complete, relocatable installation in build/release
# make run           the same, then a table of latency and bandwidth between two ranks
# make test          the linters and every test
# make conformance   suites written elsewhere; SUITES=, and for MPICH's TESTS=, choose among them
# make dist          a tarball, a Debian package and a wheel in build/dist; `make test-dist` tries them, as root
# make bench         speed beside four other MPIs, which micromamba fetches, drawn in build/bench; ROWS= chooses rows
# make install       copies the installation to PREFIX
#
# PROFILE=quick builds in seconds, with debug assertions. FEATURES= leaves out hwloc, verbs and libfabric.

PROFILE ?= release
STAGE ?= build/$(PROFILE)
PREFIX ?= /usr/local
FEATURES ?= hwloc verbs libfabric
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
VERSION := $(shell sed -n '0,/^version = /s/^version = "\(.*\)"/\1/p' Cargo.toml)

BUILD_PACKAGES := gcc libc6-dev gfortran pkg-config libclang-dev libhwloc-dev libudev-dev libibverbs-dev libfabric-dev
TEST_PACKAGES := g++ fp-compiler fp-units-rtl shellcheck python3-venv valgrind cmake iproute2

.NOTPARALLEL:
.PHONY: all crates run install test conformance clean build-packages test-packages lint test-rust test-loom
.PHONY: test-programs test-bindings test-examples bench

all: libraries commands

include bindings/bindings.mk
include launcher/launcher.mk

# One invocation, so that the core is compiled once for the libraries and the commands.
crates:
	$(CARGO) build --profile $(PROFILE) -p ferrule-c -p ferrule-table -p ferrule-launcher --features '$(FEATURES)'

run: build-packages all
	$(STAGE)/bin/ferrule bench

install: build-packages all
	mkdir -p '$(DESTDIR)$(PREFIX)'
	cp -RP --remove-destination $(STAGE)/. '$(DESTDIR)$(PREFIX)/'

.PHONY: dist test-dist
dist: build-packages all
	@ci/setup patchelf dpkg-dev python3-wheel
	@rm -rf build/dist
	@for format in tarball deb wheel; do packaging/$$format $(STAGE) $(VERSION) build/dist || exit; done

test-dist: test-packages dist
	tests/install/packages build/dist

clean:
	rm -rf build $(CARGO_TARGET_DIR)

build-packages:
	@ci/setup $(BUILD_PACKAGES)

test-packages: build-packages
	@ci/setup $(TEST_PACKAGES)

test: lint
test: test-rust
test: test-loom
test: test-programs
test: test-bindings
test: test-examples
test: test-launch
test: test-faults
test: test-adapter
test: test-cluster
test: test-nfs

lint: test-packages
	ci/lint --features '$(FEATURES)'

test-rust: test-packages
	$(CARGO) test --workspace --profile quick --features '$(FEATURES)'

test-loom:
	RUSTFLAGS='--cfg loom' $(CARGO) test --profile quick --target-dir $(CARGO_TARGET_DIR)/loom \
	    -p ferrule-transports --lib loom

test-bindings: test-packages all
	tests/bindings/run $(STAGE)

test-programs: test-packages all
	tests/run-programs $(STAGE)

.PHONY: test-launch
test-launch: test-packages all
	@ci/setup libpmix2 libevent-pthreads-2.1-7 openssh-client libwrap0
	tests/install/build-systems $(STAGE)
	tests/launch/placement $(STAGE)
	tests/launch/deadlocks $(STAGE)
	tests/launch/checks $(STAGE)
	tests/launch/surroundings $(STAGE)
	tests/launch/other-launchers $(STAGE)
	tests/launch/namespaces $(STAGE)
	tests/launch/ssh $(STAGE)
	tests/launch/outages $(STAGE)

# The scenarios that involve the launcher also run over TCP, across hosts and behind wrappers.
LAUNCH_FAULTS := baseline rank-killed launcher-killed ctrl-c abort no-finalize stdin whole-lines fork
.PHONY: test-faults
test-faults: test-packages all
	tests/faults/faults $(STAGE)
	FERRULE_TRANSPORTS=tcp tests/faults/faults $(STAGE) $(LAUNCH_FAULTS) deadlock idle-wait truncation unknown-hostname
	FAULTS_HOSTS=1 tests/faults/faults $(STAGE) $(LAUNCH_FAULTS) missing-executable
	FAULTS_WRAP=1 tests/faults/faults $(STAGE) $(LAUNCH_FAULTS)

# A shell word that builds the transports' conformance suite and gives its path.
TRANSPORT_SUITE = "$$($(CARGO) test --workspace --profile quick --features '$(FEATURES)' --no-run 2>&1 | \
    sed -n 's|.*tests/conformance/main.rs (\(.*\))|\1|p')"

.PHONY: test-adapter
test-adapter: test-packages all
	tests/adapter/selftest
	tests/adapter/on-model $(STAGE) mpiexec -n 1 $(TRANSPORT_SUITE) --include-ignored --test-threads 1 verbs::
	TRANSPORTS=shm,verbs tests/adapter/on-model $(STAGE) tests/run-programs $(STAGE)
	tests/adapter/scenarios $(STAGE)

.PHONY: test-cluster
test-cluster: test-packages all
	tests/cluster/run $(STAGE) $(TRANSPORT_SUITE)

.PHONY: test-nfs
test-nfs: test-packages all
	tests/nfs/run $(STAGE)

test-examples: test-rust all
	tests/examples $(STAGE) $(CARGO_TARGET_DIR)/quick/examples/heat

bench: test-packages all
	@ci/setup gnuplot-nox
	$(CARGO) build --release -p ferrule-mpi --example ping-pong
	benches/ping-pong/run $(STAGE) $(CARGO_TARGET_DIR)/release/examples/ping-pong
	benches/run $(STAGE) build/bench $(ROWS)

SUITES ?= abi slurm rsmpi netpipe osu scalapack mpich mpich-adapter mpi4py applications
conformance: test-packages all
	@failed=; for suite in $(SUITES); do \
	    tests/conformance/$$suite $(STAGE) $$([ $${suite%-adapter} != mpich ] || echo $(TESTS)) || \
	        failed="$$failed $$suite"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed"; false; }
