# Ray has no build for a later Python.
PYTHON ?= python$(file <.python-version)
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

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

# Box2D, for LunarLander, comes as source alone and does not say that it needs SWIG.
.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[atari,benchmarks,dev,export,minari,mlflow,mujoco,optuna,s3,video,wandb]'
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation box2d-py
	touch $@
