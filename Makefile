PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo up test test-slow lint bench lock java

demo: java
	$(BIN)/evenfeed demo

up: java
	$(BIN)/evenfeed up

test: java
	$(BIN)/pytest

test-slow: java
	$(BIN)/pytest -m slow

# mypy cannot follow setuptools' package-dir, so it reads the packages through a folder of links.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typed/evenfeed
	for package in api cli dags jobs lake models sql; do ln -sfn ../../../$$package build/typed/evenfeed/$$package; done
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p evenfeed

bench: java
	$(BIN)/python -m benchmarks $(if $(MIND),--mind "$(MIND)") $(BENCH)

lock: .venv/installed
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' | sed 's/+cpu$$//' > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Evenfeed needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

java: .venv/installed
	@sh scripts/install-java.sh
