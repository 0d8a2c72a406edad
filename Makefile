# Each target sets up what it needs in .venv. `make test PYTHON=python3.13 VENV=.venv-3.13`
# uses another interpreter, and PINS="pytest<9" another pytest.
PYTHON ?= python3
VENV ?= .venv
PINS ?=
ARMS ?= control,candidate
EXTRAS_test := clients
EXTRAS_lint := tables
# The tests start hundreds of processes, each of which would compile every module anew.
unexport PYTHONDONTWRITEBYTECODE
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.base
	$(BIN)/pytest -q examples/research_agent --arms $(ARMS) --seeds 3

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --dist loadgroup $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks.everything

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e . $(foreach pin,$(PINS),"$(pin)")
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*,$(EXTRAS_$*)]" $(foreach pin,$(PINS),"$(pin)")
	touch $@
