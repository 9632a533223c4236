# Every target sets up what it needs in .venv.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
ENV := .venv/installed

.PHONY: demo test test-expensive test-wheel lint format benchmark pins

$(ENV): .python-version pyproject.toml constraints.txt $(wildcard zoo_hook/*.py zoo_hook/*.pth)
	@$(PYTHON) -V || { echo "Python $(VERSION) is needed. Get it with 'uv python install $(VERSION)', with" \
		"'pyenv install $(VERSION)' or from python.org; if it is not on PATH, set PYTHON to its path."; exit 1; }
	$(BIN)/python -V 2>/dev/null | grep -qF ' $(VERSION).' || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(ENV)
	$(BIN)/python examples/quick_start.py

test: $(ENV)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-expensive: $(ENV)
	$(BIN)/pytest -m expensive

test-wheel: $(ENV)
	$(BIN)/pytest -m expensive tests/test_install.py -k wheel

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(ENV)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# gymnax needs an older Gymnasium, so it gets an environment of its own.
benchmark: $(ENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmark]'
	test -d .venv/gymnax || ($(PYTHON) -m venv .venv/gymnax && .venv/gymnax/bin/pip install --quiet gymnax)
	PYTHONPATH=examples $(BIN)/python benchmarks/speed.py $(SECTIONS)

pins: $(ENV)
	(head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable | sed 's/+.*//') > .venv/pins
	mv .venv/pins constraints.txt
