PYTHON ?= python3
BIN := .venv/bin
BUILT_FROM := pyproject.toml vyre_mlir/runtime/native/barriers.c
# Python compiles a module when it first imports it, which is quicker than having pip compile all.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --editable
PYTEST := $(BIN)/python -m pytest -n auto --dist worksteal

# The tests start hundreds of interpreters, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: example test test-long test-swiftshader lint

example: .venv/installed
	$(BIN)/python examples/elementwise.py

test: .venv/installed-test
	$(PYTEST) -m 'not long'

test-long: .venv/installed-test
	$(PYTEST) -m long

test-swiftshader: export VK_DRIVER_FILES := /usr/lib/chromium/vk_swiftshader_icd.json
test-swiftshader: .venv/installed-test
	$(PYTEST) -k 'vulkan and (not upstreams_outputs or vulkan-3-24)' \
	    tests/corpus tests/floats/test_devices.py tests/convert/test_operators.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILT_FROM) | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-test: $(BUILT_FROM) | $(BIN)/python
	$(INSTALL) '.[mpi,test]'
	touch $@

.venv/installed-dev: $(BUILT_FROM) | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed-test
