# Every target does its own set-up. It needs Python 3.11 or later, Rust and gcc.
# In a folder made by `make bundle`, it needs neither Rust nor a network, and uses the host's PyTorch.

PYTHON ?= python3
ARGS ?=
# What `make fuzz` reads.
FORMATS ?= parquet ipc
# The Python of the host that a bundle is for.
BUNDLE_PYTHON ?= 3.12
PEER_WHEELS = qumat-qdp qiskit pennylane rustworkx 'autograd<1.9' autoray==0.8.4 appdirs cachetools tomlkit \
	diastatic-malt gast astunparse termcolor dill stevedore qiskit-machine-learning tqdm pylatexenc

# Without cached bytecode, each of the tests' many processes would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE
# A notebook sets this to a module of its own environment, and matplotlib does not load without it.
unexport MPLBACKEND

.PHONY: run test test-gpu test-pennylane test-arm test-install test-oldest sanitize benchmark lint \
	reference docs check-platforms wheel release bundle fuzz build

ifeq ($(wildcard wheels),)

VENV = $(CURDIR)/.venv
BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
RUN = $(BIN)/python
READY = .venv/all build
export VIRTUAL_ENV = $(VENV)
export PYO3_PYTHON = $(RUN)
export PATH := $(BIN)$(if $(filter Windows_NT,$(OS)),;,:)$(PATH)

.venv/uv:
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --quiet uv
	touch $@

.venv/run .venv/all .venv/release: pyproject.toml constraints.txt | .venv/uv
	$(BIN)/uv pip install --quiet --constraint constraints.txt --group $(@F)
	touch $@

# Development builds are for this machine's GPU alone. Only the benchmark's is fully optimised.
PROFILE = quick
benchmark: PROFILE = release
NATIVE = QDP_CUDA_ARCHS=$(or $(QDP_CUDA_ARCHS),native)

build: .venv/run
	$(NATIVE) $(BIN)/maturin develop --profile $(PROFILE) --uv --locked

run: build
	$(RUN) examples/digits.py

test: $(READY)
	$(NATIVE) cargo test --profile $(PROFILE) --workspace --exclude qdp-fuzz --locked
	$(RUN) -m pytest --numprocesses logical --maxprocesses 8 $(ARGS)

# Clippy has the kernels compiled again, and one architecture is enough for it.
lint: $(READY)
	cargo fmt --all --check
	QDP_CUDA_ARCHS=90 cargo clippy --profile $(PROFILE) --workspace --all-targets --locked -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(RUN) -m mypy.stubtest qdp._native

reference: $(READY)
	$(RUN) tools/reference.py
	$(RUN) tools/charts.py
	$(RUN) tools/tutorial.py

docs: $(READY)
	rm -rf target/manual
	mkdir -p target/manual
	cp -r README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs target/manual
	$(RUN) tools/reference.py target/manual/docs/reference.md
	$(BIN)/zensical build --clean --strict

fuzz: .venv/run
	$(NATIVE) RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/fuzz/instrument cargo build --release --workspace --bins
	$(RUN) fuzz/seeds.py target/corpus
	for format in $(FORMATS); do target/release/fuzz-$$format target/corpus/$$format -artifact_prefix=target/ \
		-max_total_time=600 -timeout=10 -malloc_limit_mb=512 $(ARGS) || exit; done

wheel: .venv/run
	rm -rf dist
	$(BIN)/maturin build --release --locked --out dist
	$(BIN)/maturin sdist --out dist

# Tools that PyPI lacks come from conda-forge.
CONDA ?= $(or $(shell command -v micromamba || command -v mamba || command -v conda),$(error this target needs micromamba, mamba or conda))
CREATE = rm -rf $@ && $(CONDA) create --quiet --yes --prefix $(CURDIR)/$@ --override-channels --channel conda-forge

.tools/cuda:
	$(CREATE) cuda-nvcc-impl=12.9

# Its gcc would write its own folder into what it links. zig cannot take its place: with zig's unwinder, a daemon
# thread that Python ends crashes the process.
.tools/gcc:
	$(CREATE) gcc_impl_$(SUBDIR)=13 sysroot_$(SUBDIR)=2.28
	sed -i 's|-rpath $(CURDIR)/$@/lib||' $@/lib/gcc/*/*/specs

# On Linux, nvcc 12 lets it run on driver 525, and the old sysroot on glibc 2.28.
ifeq ($(shell uname -s),Linux)
MACHINE := $(shell uname -m)
SUBDIR = linux-$(MACHINE:x86_64=64)
PORTABLE = --compatibility manylinux_2_28
release: export QDP_NVCC = $(CURDIR)/.tools/cuda/bin/nvcc
release: export CC = $(CURDIR)/.tools/gcc/bin/$(MACHINE)-conda-linux-gnu-gcc
release: export CARGO_TARGET_$(shell uname -m | tr a-z A-Z)_UNKNOWN_LINUX_GNU_LINKER = $(CC)
release: .tools/gcc $(if $(filter 1,$(QDP_CPU_ONLY)),,.tools/cuda)
endif
release: .venv/release
	rm -rf dist
	$(BIN)/maturin build --release --locked $(PORTABLE) --out dist
	$(BIN)/maturin sdist --out dist
	$(if $(PORTABLE),$(BIN)/auditwheel show dist/*.whl | tr '\n' ' ' | grep -E 'following +platform +tag: +"manylinux_2_(17|2[0-8])_')

# What `make release` or `make wheel` left in dist, and the last commit.
test-install: .venv/uv
	$(RUN) tools/installs.py $(or $(ARGS),dist/* git+file://$(CURDIR))

# The Python tests with the lowest version of each optional dependency that pyproject.toml allows.
OLDEST = .tools/oldest-python
test-oldest: .venv/run
	$(NATIVE) $(BIN)/maturin build --profile $(PROFILE) --locked --compatibility linux --out $(OLDEST)/wheel
	$(BIN)/uv venv --quiet --allow-existing --python $(RUN) $(OLDEST)
	sed -n '/^\[project.optional/,/^$$/p' pyproject.toml | grep -oE '"[^"]+>=[^"]+"' \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' > $(OLDEST)/floors.txt
	$(BIN)/uv pip install --quiet --python $(OLDEST) --constraint $(OLDEST)/floors.txt --group all \
		--reinstall-package qdp $(OLDEST)/wheel/*.whl
	$(OLDEST)/bin/python -m pytest --numprocesses logical --maxprocesses 8 $(ARGS)

# conda-forge has this Rust's standard library for every target.
RUST = 1.94
ARM = aarch64-unknown-linux-gnu
CARGO = PATH="$(CURDIR)/.tools/rust/bin:$$PATH" cargo

.tools/rust:
	$(CREATE) actionlint rust=$(RUST) $(foreach target,$(ARM) aarch64-apple-darwin x86_64-pc-windows-msvc,rust-std-$(target)=$(RUST))

.tools/oldest-rust:
	$(CREATE) rust=$(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

check-platforms: .tools/rust .tools/oldest-rust .venv/release
	QDP_CPU_ONLY=1 PATH="$(CURDIR)/.tools/oldest-rust/bin:$$PATH" cargo check --workspace --all-targets --locked
	for pair in aarch64-apple-darwin:aarch64-macos x86_64-pc-windows-msvc:x86_64-windows-gnu; do \
		ZIG_TARGET=$${pair#*:} TARGET_CC=$(CURDIR)/tools/zig-cc TARGET_CXX=$(CURDIR)/tools/zig-cc \
		AR_aarch64_apple_darwin='$(RUN) -m ziglang ar' AR_x86_64_pc_windows_msvc='$(RUN) -m ziglang lib' \
		PYO3_CROSS_PYTHON_VERSION=3.11 $(CARGO) check --workspace --all-targets --locked --target $${pair%:*} || exit; done
	.tools/rust/bin/actionlint

# It needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
test-arm: .tools/rust
	QDP_CPU_ONLY=1 CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
		$(CARGO) test --profile $(PROFILE) --package qdp-core --package qdp-kernels --locked --target $(ARM)

bundle: wheel
	rm -rf bundle
	mkdir -p bundle/wheels
	cp dist/*.whl bundle/wheels
	cp -r Makefile pyproject.toml README.md benchmark docs examples testing tools CHANGELOG.md CONTRIBUTING.md bundle
	$(RUN) -m pip download --quiet --no-deps --only-binary=:all: --python-version $(BUNDLE_PYTHON) \
		$(foreach tag,2014 _2_17 _2_24 _2_28 _2_34 _2_35,--platform manylinux$(tag)_$(shell uname -m)) \
		--constraint constraints.txt --dest bundle/wheels $(PEER_WHEELS)

else

RUN = $(PYTHON)
READY = .site
export PYTHONPATH := $(CURDIR)/.site$(if $(PYTHONPATH),:$(PYTHONPATH))

.site: $(wildcard wheels/*.whl)
	rm -rf $@
	$(RUN) -m pip install --quiet --no-index --no-deps --no-compile --target $@ $^

run: $(READY)
	$(RUN) examples/digits.py

endif

test-gpu: $(READY)
	$(RUN) -m pytest --require-gpu -m gpu $(ARGS)

# PennyLane's own suite for devices, analytic and with shots. No operation may be skipped as unsupported.
test-pennylane: $(READY)
	for device in qdp.qubit qdp.mixed; do for shots in None 20000; do \
		$(RUN) -c 'from pennylane.devices.tests import cli; cli()' --device $$device --shots $$shots \
		--quiet --no-flaky-report -p no:cacheprovider $(ARGS) || exit; done; done

# NVIDIA's compute-sanitizer, on qdp's kernels alone: memcheck over the GPU tests, and racecheck over those that
# reach every kernel. It leaves out the tests that are large or start a process of their own. For a backtrace
# it would take the GIL and hold on to Python's frames, and so to their tensors. XLA's graphs make it crash more often.
SANITIZER = PYTORCH_NO_CUDA_MEMORY_CACHING=1 XLA_FLAGS=--xla_gpu_enable_command_buffer= \
	compute-sanitizer --error-exitcode 1 --report-api-errors no --show-backtrace no \
	--kernel-name 'regex=^(check$$|gather$$|spoil$$|one_hot_|product_|normalise_|layers_|gradient_|gates_|gram_)'
sanitize: $(READY)
	$(SANITIZER) --tool memcheck $(RUN) -m pytest --require-gpu -m 'gpu and not large and not own_process' $(ARGS)
	$(SANITIZER) --tool racecheck $(RUN) -m pytest --require-gpu testing/run/test_kernels.py $(ARGS)

# With these, the C library keeps freed memory, so that the peers reuse theirs as qdp does.
benchmark: $(READY)
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=16000000000 $(RUN) -m benchmark $(ARGS)
