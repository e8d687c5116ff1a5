PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint lab book benchmark install

demo: $(INSTALLED)
	$(BIN)/daovi-lab demo --overwrite

# A browser, a server and a kernel fill two cores by themselves, so the widgets' tests run alone.
test: export OMP_WAIT_POLICY = passive
test: $(INSTALLED)
	$(BIN)/pytest tests/widgets
	$(BIN)/pytest --ignore tests/widgets -n 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(INSTALLED)
	$(BIN)/daovi-lab lab

book: $(INSTALLED)
	$(BIN)/daovi-lab book

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is needed: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
