PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Idle threads would otherwise spin on the core that the other worker needs.
PYTEST := OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-fast test-slurm pytest lint format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python launch.py sweep=quickstart

test: lint pytest

pytest: install
	$(PYTEST) -m 'not slurm'

test-fast: install
	$(PYTEST) -m 'not slurm and not slow'

test-slurm: install
	$(BIN)/pytest -m slurm tests/launchers/test_slurm.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
