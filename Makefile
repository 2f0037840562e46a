# Each target sets up the virtual environment that it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
BENCH_DIR ?= .benchmark

.PHONY: demo test test-all lint docs gpu-check benchmark

demo: $(VENV)/.installed
	$(BIN)/daskgbm demo

# Several test processes share the cores, so OpenMP's threads must not spin while they wait.
TEST_JOBS ?= 2
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses $(TEST_JOBS) --dist loadfile

# The quick suite.
test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not slow' $(PYTEST_ARGS)

test-all: $(VENV)/.installed-dev
	$(PYTEST) $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in build/site.
docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# On a machine with an NVIDIA GPU: every GPU check, within ten minutes. CUDA is 12 or 13.
CUDA ?= 13
gpu-check: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[cuda$(CUDA)]'
	$(BIN)/python benchmarks/gpu_check.py $(BENCH_DIR)

# Compares daskgbm with xgboost.dask and other libraries. DEVICE is cpu, or cuda after gpu-check.
DEVICE ?= cpu
benchmark: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/compare.py $(BENCH_DIR) --device $(DEVICE)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
