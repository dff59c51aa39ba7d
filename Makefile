PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
SUITE ?= run
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-connect test-3.5 test-oldest test-slow lint bench docs java

demo: $(VENV)/.base java
	$(BIN)/sparkgeo demo

test: $(VENV)/.dev java
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

# The Spark-facing tests again: through Spark Connect, and on Spark 3.5, where ANSI mode is off.
test-connect: $(VENV)/.dev java
	SPARKGEO_CONNECT=1 $(BIN)/pytest tests/spark $(ARGS)

test-3.5: $(VENV)/.spark35 java
	PYTHONPATH=$(abspath $(VENV))/spark35 $(BIN)/pytest tests/spark $(ARGS)

$(VENV)/.spark35: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/spark35 'pyspark==3.5.*'
	@touch $@

# Python 3.10 with each dependency at its lower bound.
test-oldest: $(VENV)/.oldest java
	PYSPARK_PYTHON=$(abspath $(VENV))/oldest/bin/python $(VENV)/oldest/bin/pytest -n 2 --dist loadgroup $(ARGS)

$(VENV)/.oldest: setup.py tests/oldest.txt | $(BIN)/python
	$(OLDEST_PYTHON) -m venv --clear $(VENV)/oldest
	SPARKGEO_OWN_SPARK=1 $(VENV)/oldest/bin/pip install --quiet --editable . --requirement tests/oldest.txt
	$(VENV)/oldest/bin/pip install --quiet --no-deps rasterio==1.4.4  # it would upgrade NumPy
	@touch $@

test-slow: $(VENV)/.dev java
	$(BIN)/pytest -m slow $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench java
	$(BIN)/python -m benchmarks.$(SUITE) $(ARGS)

docs: $(VENV)/.base
	$(BIN)/python -m sparkgeo.functions.reference > docs/functions.md

java: | $(BIN)/python
	@sh scripts/ensure-java.sh $(VENV)/java

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "sparkgeo needs Python 3.10 or newer: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@ $(VENV)/.base
