# Every target does its own set-up. It needs Python 3.11 or later, Rust and gcc.
# In a folder made by `make bundle`, it needs neither Rust nor a network, and uses the host's PyTorch.

PYTHON ?= python3
ARGS ?=
# What `make fuzz` reads.
FORMATS ?= parquet ipc
# The Python of the host that a bundle is for.
BUNDLE_PYTHON ?= 3.12
PEER_WHEELS = qumat-qdp qiskit pennylane rustworkx 'autograd<1.9' autoray==0.8.4 appdirs cachetools tomlkit \
	diastatic-malt gast astunparse termcolor dill stevedore qiskit-machine-learning tqdm

# Without cached bytecode, each of the tests' many processes would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE
# A notebook sets this to a module of its own environment, and matplotlib does not load without it.
unexport MPLBACKEND

.PHONY: run test test-gpu test-pennylane sanitize benchmark lint wheel bundle fuzz build

ifeq ($(wildcard wheels),)

VENV = $(CURDIR)/.venv
BIN = $(VENV)/bin
RUN = $(BIN)/python
READY = .venv/all build
export VIRTUAL_ENV = $(VENV)
export PYO3_PYTHON = $(RUN)
export PATH := $(BIN):$(PATH)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --quiet uv

.venv/run .venv/all: pyproject.toml constraints.txt | $(BIN)/uv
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

fuzz: .venv/run
	$(NATIVE) RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/fuzz/instrument cargo build --release --workspace --bins
	$(RUN) fuzz/seeds.py target/corpus
	for format in $(FORMATS); do target/release/fuzz-$$format target/corpus/$$format -artifact_prefix=target/ \
		-max_total_time=600 -timeout=10 -malloc_limit_mb=512 $(ARGS) || exit; done

wheel: .venv/run
	rm -rf dist
	$(BIN)/maturin build --release --locked --out dist
	$(BIN)/maturin sdist --out dist

bundle: wheel
	rm -rf bundle
	mkdir -p bundle/wheels
	cp dist/*.whl bundle/wheels
	cp -r Makefile pyproject.toml README.md benchmark docs examples testing bundle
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
	for shots in None 20000; do $(RUN) -c 'from pennylane.devices.tests import cli; cli()' \
		--device qdp.qubit --shots $$shots --quiet --no-flaky-report -p no:cacheprovider $(ARGS) || exit; done

# NVIDIA's compute-sanitizer, on qdp's kernels alone: memcheck over the GPU tests, and racecheck over those that
# reach every kernel. It leaves out the tests that are large or start a process of their own. For a backtrace
# it would take the GIL and hold on to Python's frames, and so to their tensors.
SANITIZER = PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --report-api-errors no \
	--show-backtrace no \
	--kernel-name 'regex=^(check$$|gather$$|spoil$$|one_hot_|product_|normalise_|layers_|gradient_|gates_|gram_)'
sanitize: $(READY)
	$(SANITIZER) --tool memcheck $(RUN) -m pytest --require-gpu -m 'gpu and not large and not own_process' $(ARGS)
	$(SANITIZER) --tool racecheck $(RUN) -m pytest --require-gpu testing/test_kernels.py $(ARGS)

benchmark: $(READY)
	$(RUN) -m benchmark $(ARGS)
