PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test soak bench lint clean

demo: .venv/demo
	$(BIN)/tierguard demo

test: .venv/test
	$(BIN)/pytest

soak: .venv/test
	$(BIN)/pytest -m soak --timeout 1800

bench: .venv/test
	$(BIN)/python -m tests.benchmarks $(ONLY)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

.venv/test: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[demo,test]'
	touch $@ .venv/demo
