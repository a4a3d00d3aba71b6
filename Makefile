PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint lowest

demo: .venv/installed
	$(BIN)/hca train demo

# A Ray job looks for its cluster among all Rays on the machine, so those tests run alone.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/experiments/test_submit.py
	$(BIN)/pytest tests/experiments/test_submit.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lowest: .venv/installed-dev
	.ci/lowest

# torch goes first and by its exact version, so that no other package chooses it.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[atari,benchmarks,dev,export,minari,mlflow,mujoco,optuna,s3,video,wandb]'
	touch $@
