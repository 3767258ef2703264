# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint soak bench floors reference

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

# Write the signatures and flags in docs/reference.md from the source.
reference: .venv/.dev
	$(BIN)/python docs/make_reference.py

soak: .venv/.dev
	SOAK=1 $(BIN)/pytest -q -s tests/runtime/test_soak.py tests/integrations/test_temporal.py -k "soak or kills"
	PYTHONPATH=tests $(BIN)/python -m programs 20000
	PYTHONPATH=tests $(BIN)/python -m programs 2000 --first 20000 --postgres

bench: .venv/.dev
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/stores.py --temporal
	$(BIN)/python benchmarks/stores.py --commands

# Install the lowest version of each dependency that pyproject.toml allows, and test with those.
LOW := .venv-floors
EXTRAS := inspect mcp otel parquet postgres pydantic-ai temporal
FLOOR_TESTS ?= tests/models/test_conformance.py tests/models/test_model.py tests/journal/test_stores.py \
	tests/cli/test_estimate_command.py tests/cli/test_analyze_command.py tests/study/test_cases.py \
	tests/traces/test_tables.py tests/traces/test_formats.py tests/integrations/test_mcp.py \
	tests/integrations/test_otel.py tests/integrations/test_temporal.py tests/models/test_connections.py \
	tests/journal/test_shared_commits.py
floors:
	$(PYTHON) -m venv --clear $(LOW)
	$(LOW)/bin/pip install --quiet uv
	$(LOW)/bin/uv pip install -q -p $(LOW) --resolution lowest-direct -r pyproject.toml $(EXTRAS:%=--extra %)
	$(LOW)/bin/uv pip freeze -q -p $(LOW) > $(LOW)/floors.txt
	$(LOW)/bin/uv pip install -q -p $(LOW) -c $(LOW)/floors.txt -e . \
		anthropic hypothesis openai openpyxl opentelemetry-sdk pandas pytest pytest-asyncio pytest-timeout
	$(LOW)/bin/pytest -q $(FLOOR_TESTS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[dev]"
	@touch $@ .venv/.base
