# PYTHON=PATH overrides the version in .python-version. TESTS=... is passed to pytest.
VENV ?= .venv
BIN := $(VENV)/bin
# Runs from / because a pyenv shim fails in this directory if the version in .python-version is not installed.
HOST_PYTHON = $(or $(PYTHON),$(shell cd / && python3 -c 'import sys; print(sys.executable)'),python3)
BOOTSTRAP = "$(HOST_PYTHON)" tools/bootstrap.py --venv "$(VENV)" $(if $(PYTHON),--python "$(PYTHON)")

.PHONY: demo test lint install-runtime install-dev

demo: install-runtime
	$(BIN)/lo-track --demo

test: install-dev
	$(BIN)/python -m pytest $(TESTS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/vermin -q -t=3.6- --violations --no-tips runtime engines bench setup.py tools/bootstrap.py

install-runtime install-dev: install-%:
	@$(BOOTSTRAP) $*
