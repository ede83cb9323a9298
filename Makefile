PYTHON ?= python3
BIN := .venv/bin
BUILT_FROM := pyproject.toml vyre_mlir/runtime/native/barriers.c

.PHONY: example test lint

example: .venv/installed
	$(BIN)/python examples/elementwise.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --maxschedchunk 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
