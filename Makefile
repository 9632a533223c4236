# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/installed

.PHONY: demo test test-expensive test-wheel test-oldest lint format benchmark pins

$(ENV): pyproject.toml constraints.txt $(wildcard zoo_hook/*.py zoo_hook/*.pth)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(ENV)
	$(BIN)/python examples/quick_start.py

test: $(ENV)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-expensive: $(ENV)
	$(BIN)/pytest -m expensive

test-wheel: $(ENV)
	$(BIN)/pytest -m expensive tests/test_install.py -k wheel

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	grep -oE '"[a-z][][a-z0-9-]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-oldest/pins
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/pins --editable '.[test]'
	.venv-oldest/bin/pytest

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(ENV)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

benchmark: $(ENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmark]'
	$(BIN)/python benchmarks/speed.py

pins: $(ENV)
	(head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable | sed 's/+.*//') > .venv/pins
	mv .venv/pins constraints.txt
