# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint soak bench

demo: .venv/.base
	@mkdir -p .turnout
	@$(BIN)/turnout compare examples/shop --replay examples/shop/recording.jsonl --html .turnout/shop.html
	@echo "The report and the side-by-side replay: $(CURDIR)/.turnout/shop.html"

test: .venv/.dev
	$(BIN)/pytest -q -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.dev
	SOAK=1 $(BIN)/pytest -q -s tests/runtime/test_soak.py tests/integrations/test_temporal.py -k "soak or kills"

bench: .venv/.dev
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/stores.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[dev]"
	@touch $@ .venv/.base
