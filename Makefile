# Each target sets up the virtual environment that it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
BENCH_DIR ?= .benchmark

.PHONY: demo test lint gpu-check benchmark

demo: $(VENV)/.installed
	$(BIN)/daskgbm demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# On a machine with an NVIDIA GPU: every GPU check, within ten minutes. CUDA is 12 or 13.
CUDA ?= 13
gpu-check: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[cuda$(CUDA)]'
	$(BIN)/python benchmarks/gpu_check.py $(BENCH_DIR)

# Beside the peers. DEVICE is cpu, or cuda after gpu-check.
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
