PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup demo test test-slow lint clean

setup: $(VENV)/.installed

# Compiles the built-in ResNet-18 for the CPU and the GPU, then runs it on a random image.
demo: setup
	$(BIN)/python scripts/compile.py --targets cpu,gpu -o demo/resnet18
	$(BIN)/python -c "import numpy as np; np.savez('demo/image.npz', \
		input=np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32))"
	$(BIN)/python -m slicewright run demo/resnet18 --inputs demo/image.npz -o demo/scores.npz

test: lint
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m ruff check .
	$(BIN)/python -m mypy -p slicewright
	$(BIN)/lint-imports --no-cache --no-logo

clean:
	rm -rf build demo dist .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Slicewright needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $(BIN)/python; exit 1; }

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $(VENV)/.installed $@
