PYTHON ?= python3
BIN := .venv/bin
PACKAGE := .venv/.package
INSTALLED := .venv/.installed
LOWEST := build/lowest
CORE_TESTS := $(addprefix tests/,algorithms common plugins rewards saved states)

.PHONY: install demo test test-lowest lint bench docs

install: $(INSTALLED)

# Torch goes first and pinned: left to itself, pip may choose a build with several GB of CUDA.
$(PACKAGE): setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

$(INSTALLED): $(PACKAGE)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(PACKAGE)
	$(BIN)/python examples/demo.py

# The tests start many processes, which must not each compile the package again.
# A worker keeps to neighbouring tests, which share imports and a fork server, until the other runs out.
test: $(INSTALLED)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

# The core tests, with no extras, on the oldest release of each requirement. That torch may be several GB.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv psutil pytest pytest-xdist
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable .
	PYTHONDONTWRITEBYTECODE= $(LOWEST)/bin/pytest --quiet --numprocesses 2 --dist worksteal $(CORE_TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A sweep does not notice changes to the code, so each commit has its own folder.
bench: TIMED := runs/time-to-mark-$(shell git rev-parse --short HEAD)
bench: $(INSTALLED)
	$(BIN)/python benchmarks/watching.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/sb3-derl sweep time-to-mark --out $(TIMED) --jobs 2
	$(BIN)/python benchmarks/time_to_mark.py $(TIMED)
	$(BIN)/python benchmarks/speed.py

docs: $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[docs]'
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs
