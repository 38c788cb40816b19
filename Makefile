PYTHON ?= python3
BIN := .venv/bin

# pip would compile every module of every library. Python does so for the few that are used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest benchmark

demo: .venv/installed
	$(BIN)/unbraid demo --out runs/demo --overwrite

# mypy uses one core only, so it runs beside the tests.
test: .venv/installed
	$(MAKE) --jobs 2 lint pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# tests/conftest.py groups and orders the files.
pytest: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

benchmark: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[mujoco]' gym-pusht 'pymunk<7'
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@
