PYTHON ?= python3
VENV ?= .venv
# The number of test processes. With 0, pytest starts no worker.
WORKERS ?= auto

UV = $(VENV)/bin/uv
INSTALL = $(UV) pip install --quiet --python $(@D)
PYTEST = pytest -q -n $(WORKERS) --maxprocesses 4 --dist loadfile
TESTS = test test-slow test-jax test-torch test-pretrained test-cv

.PHONY: demo docs lint $(TESTS)

# uv compiles no bytecode, so Python must cache the modules that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Test processes run in parallel, so each uses one thread.
$(TESTS): export OMP_NUM_THREADS = 1
$(TESTS): export OPENBLAS_NUM_THREADS = 1
$(TESTS): export TF_NUM_INTEROP_THREADS = 1
$(TESTS): export TF_NUM_INTRAOP_THREADS = 1
# Where page faults are slow, training is faster if glibc keeps freed memory.
$(TESTS): export MALLOC_ARENA_MAX = 1
$(TESTS): export MALLOC_MMAP_MAX_ = 0
$(TESTS): export MALLOC_TOP_PAD_ = 268435456
$(TESTS): export MALLOC_TRIM_THRESHOLD_ = 4294967296
# JAX compiles every small operation, and these flags make that two to three times as fast.
test-jax: export XLA_FLAGS = --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0 \
	--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1

demo: $(VENV)/package.stamp
	$(VENV)/bin/keras-osr demo

test: $(VENV)/dev.stamp
	$(VENV)/bin/$(PYTEST)

test-slow: $(VENV)/dev.stamp
	$(VENV)/bin/$(PYTEST) -m slow

test-jax test-torch: test-%: $(VENV)-backends/backends.stamp
	KERAS_BACKEND=$* $(<D)/bin/$(PYTEST) -m every_backend

# Downloads two small models from Hugging Face.
test-pretrained: $(VENV)-pretrained/extra.stamp
	$(<D)/bin/pytest -q -m "" tests/encoders/test_pretrained.py

test-cv: $(VENV)-cv/extra.stamp
	$(<D)/bin/pytest -q -m "" tests/augmentation/test_keras_cv.py

lint: $(VENV)/dev.stamp
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/dev.stamp
	NO_MKDOCS_2_WARNING=1 $(VENV)/bin/mkdocs build --strict

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet "uv>=0.10"

$(VENV)/package.stamp: pyproject.toml | $(UV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev.stamp: pyproject.toml | $(UV)
	$(INSTALL) --editable ".[dev]"
	touch $@

# One environment for each extra: the two resolve to different versions of Keras.
$(VENV)-%/extra.stamp: pyproject.toml | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(INSTALL) --editable ".[$*,test]"
	touch $@

# JAX and torch, without TensorFlow. pip installs torch first because, unlike uv, it reads a pip
# configuration that points to a CPU build, which is several GB smaller.
$(VENV)-backends/backends.stamp: pyproject.toml .ci/backends.txt | $(UV)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --no-deps --constraint .ci/backends.txt torch
	echo tensorflow | $(INSTALL) --editable ".[test]" --requirement .ci/backends.txt --excludes -
	touch $@
