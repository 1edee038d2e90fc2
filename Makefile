PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

# The example is synthetic speech, made with eSpeak NG.
demo: .venv/score
	$(BIN)/ser-score examples/synthetic-speech.wav

test: .venv/test
	$(BIN)/pytest -n 2

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each of these files marks an extra as installed.
.venv/score .venv/test .venv/lint .venv/listen: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[$(@F)]"
	touch $@
