# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench functions memory compare outside fuzz fuzz-library test-all test-arm test-windows
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-package
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto -q

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/core.py

functions: $(VENV)/has-package
	$(BIN)/python benchmarks/functions.py $(NAMES)

memory: $(VENV)/has-package
	$(BIN)/python benchmarks/memory.py

compare: $(VENV)/has-compare
	$(BIN)/python benchmarks/compare.py $(NPBENCH)

outside: $(VENV)/has-outside
	$(BIN)/python benchmarks/outside.py $(CHECKOUTS)

fuzz: $(VENV)/has-test
	PROGRAMS=$(or $(PROGRAMS),20000) $(BIN)/python -m pytest -n auto -q tests/generated
	PYTHONPATH=tests $(BIN)/python -m generated_objects -n $(or $(PROGRAMS),20000) --seed $(or $(SEED),0)000000 --jobs $$(nproc) --reduce
	JITFRONT_TEST_PROGRAMS=$$(($(or $(PROGRAMS),20000) / 40)) $(BIN)/python -m pytest -n auto -q tests/gradients/test_generated.py

fuzz-library: $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m generated_calls --calls $(or $(CALLS),200) --seed $(or $(SEED),0) --native 9 \
		$(if $(FAMILY),--family $(FAMILY))

test-all:
	$(PYTHON) tests/all_versions.py

test-arm test-windows: $(BIN)/python
	$(BIN)/python tests/emulated.py $(@:test-%=%) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
