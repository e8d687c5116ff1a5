PYTHON ?= python3
VENV ?= .venv
# The release that the project is tested with. `make TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test test-extras lint lab book benchmark install

demo: $(INSTALLED)
	$(BIN)/daovi-lab demo --overwrite

test: $(INSTALLED)
	$(BIN)/pytest

# torchvision needs its own release of torch, so these tests get an environment of their own.
test-extras:
	$(PYTHON) -m venv $(VENV)-extras
	$(VENV)-extras/bin/python -m pip install --no-compile -e ".[raft]" pytest hypothesis
	$(VENV)-extras/bin/python -c "import torchvision"
	$(VENV)-extras/bin/pytest -m extras tests/nets tests/motion/test_raft.py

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
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install "$(TORCH)" -e ".[dev]"
	touch $@
