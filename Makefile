PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install
FLOORS := build/floors
# Idle BLAS and OpenMP threads sleep, where they would spin on the core that the other worker needs.
QUIET_THREADS := OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=passive
WORKERS := --numprocesses 2 --dist worksteal

.PHONY: demo test test-floors lint bench

demo: .venv/.demo
	mkdir -p build
	$(BIN)/fastsgd demo --report build/demo.html

test: .venv/.dev
	$(QUIET_THREADS) $(BIN)/pytest $(WORKERS) $(ARGS)

# Polars is held back too: scikit-learn 1.6 cannot see the column names of a Polars 2 frame.
test-floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	sed -n '/^dependencies/,/^]/p; /^sklearn =/p; /"polars/p' pyproject.toml \
		| grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --constraint $(FLOORS)/floors.txt --editable ".[test]"
	$(QUIET_THREADS) $(FLOORS)/bin/pytest $(WORKERS) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m bench.page_cache
	$(BIN)/python -m bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@
