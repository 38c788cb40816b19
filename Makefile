PYTHON ?= python3
BIN := .venv/bin

# pip would compile every module of every library. Python does so for the few that are used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test benchmark

demo: .venv/installed
	$(BIN)/unbraid demo --out runs/demo --overwrite

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

benchmark: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[mujoco]'
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@
