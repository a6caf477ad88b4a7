# Each target sets up what it needs in .venv. To use another Python: make PYTHON=python3.12 test
PYTHON ?= python3
BIN := .venv/bin
NOTEBOOKS := notebooks/canonical_cases.ipynb notebooks/lessons

.PHONY: help drill test quick lint bench docs situations soak differential

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

drill: .venv/installed ## Run an incident on a throwaway OpenClaw
	$(BIN)/runbook drill

test: lint ## Run every check, with real OpenClaw releases and a browser
	$(BIN)/pytest -n 2 --dist worksteal tests
	$(BIN)/pytest --nbval --nbval-current-env $(NOTEBOOKS)

quick: lint ## Run the checks that start no OpenClaw, kernel or browser
	$(BIN)/pytest -q -m "not real and not browser and not slow" tests

lint: .venv/installed-dev ## Check style, format and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/installed-dev ## Run the benchmarks
	$(BIN)/python -m benchmarks

docs: .venv/installed-dev ## Regenerate the manual's tables and the lessons' stored outputs
	$(BIN)/python -m tools.generate_docs
	$(BIN)/python -m tools.record_lessons

situations: .venv/installed-dev ## Run the runbook on awkward installs
	$(BIN)/python -m tools.situations

differential: .venv/installed-dev ## Compare what `check` says with real turns on random installs
	$(BIN)/python -m tools.differential

soak: .venv/installed-dev ## Run the long soak test
	$(BIN)/python -m tools.soak

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Python 3.11 or newer is needed. Name yours: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { \
		echo "This Python cannot make a virtual environment. On Debian or Ubuntu: sudo apt install python3-venv" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# uv is quick but reads none of pip's settings, so pip takes over where only it can reach an index.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python --editable $(1) \
	|| $(BIN)/python -m pip install --quiet --editable $(1)

.venv/installed: pyproject.toml | $(BIN)/uv
	$(call install,.)
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(call install,'.[dev]')
	@touch .venv/installed $@
