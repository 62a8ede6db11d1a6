# make               a complete, relocatable installation in build/release
# make run           the same, then a table of latency and bandwidth between two ranks
# make check         the linters and the quick tests
# make test          the linters and every test but the long suites
# make conformance   the long suites; TESTS= is passed to the drivers of MPICH's and mpi4py's
# make test-gpu      the tests of GPU memory on this machine's NVIDIA GPU, CuPy and PyTorch, and a table of speeds
# make dist          a tarball, a Debian package and a wheel in build/dist; `make test-dist` tries them, as root
# make bench         speed beside four other MPIs, which micromamba fetches, drawn in build/bench; ROWS= chooses rows
# make install       copies the installation to PREFIX
#
# PROFILE=quick builds in seconds, with debug assertions. FEATURES= leaves out hwloc, verbs and libfabric.
# ONLY= runs just the tests with one of these words in their names, and ONLY=--list shows the names. V=1 shows commands.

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
.PHONY: all crates run install dist clean build-packages test-packages lint check test conformance test-gpu test-dist bench
ifndef V
MAKEFLAGS += --silent
endif

all: libraries commands

include bindings/bindings.mk
include launcher/launcher.mk

# One invocation, so that the core is compiled once for the libraries and the commands.
crates:
	@echo 'Compiling the Rust crates'
	$(CARGO) build $(if $(V),,--quiet) --profile $(PROFILE) -p ferrule-c -p ferrule-table -p ferrule-launcher --features '$(FEATURES)'

run: build-packages all
	$(STAGE)/bin/ferrule bench

install: build-packages all
	@echo 'Installing in $(DESTDIR)$(PREFIX)'
	mkdir -p '$(DESTDIR)$(PREFIX)'
	cp -RP --remove-destination $(STAGE)/. '$(DESTDIR)$(PREFIX)/'

dist: build-packages all
	@ci/setup patchelf dpkg-dev python3-wheel
	@rm -rf build/dist
	@for format in tarball deb wheel; do packaging/$$format $(STAGE) $(VERSION) build/dist || exit; done

clean:
	rm -rf build $(CARGO_TARGET_DIR)

build-packages:
	@ci/setup $(BUILD_PACKAGES)

test-packages: build-packages
	@ci/setup $(TEST_PACKAGES)

lint: test-packages
	ci/lint --features '$(FEATURES)'

check test: $(if $(ONLY),,lint)
test-dist: dist
check test conformance test-gpu test-dist: test-packages all
	@echo 'Building the tests'
	$(CARGO) build --quiet --profile quick -p ferrule-tests
	TESTS='$(TESTS)' $(CARGO_TARGET_DIR)/quick/ferrule-tests --prefix $(STAGE) --features '$(FEATURES)' --tier $@ $(ONLY)

bench: test-packages all
	@ci/setup gnuplot-nox
	$(CARGO) build --release -p ferrule-mpi --example ping-pong
	benches/ping-pong/run $(STAGE) $(CARGO_TARGET_DIR)/release/examples/ping-pong
	benches/losses/run $(STAGE)
	benches/recording/run $(STAGE)
	benches/run $(STAGE) build/bench $(ROWS)
