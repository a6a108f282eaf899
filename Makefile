PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TWO_AT_ONCE := --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: sweep test test-long test-cluster quick lint

sweep: $(INSTALLED)
	$(BIN)/python sweeps/main.py --local $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest $(TWO_AT_ONCE) -m "not cluster and not long" --durations=30 $(ARGS)

test-long: $(INSTALLED)
	$(BIN)/python -m pytest $(TWO_AT_ONCE) -m long --durations=3 $(ARGS)

test-cluster: $(INSTALLED)
	$(BIN)/python -m pytest $(TWO_AT_ONCE) -m cluster --durations=3 $(ARGS)

quick: $(INSTALLED)
	$(BIN)/python -m pytest $(TWO_AT_ONCE) -m "not slow" $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "ncray needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[aws,dev]'
	touch $@
