PYTHON ?= python3
WORKERS ?= 4
BIN := .venv/bin
READY := .venv/.ready
# Or every process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow unit integration programs lint crds e2e chaos bench replay

demo: $(READY) ## Watch a cluster die and lose its waiting job to another
	$(BIN)/fournos demo

test: lint unit integration ## The linters, and the unit and integration tests that are not slow

test-slow: programs ## The replay, chaos, the demos, the browser, Prometheus, upgrades, elections and long walks
	$(BIN)/pytest -m slow --numprocesses=3

unit: $(READY) ## The tests that need no control plane
	$(BIN)/pytest -m "not slow" --numprocesses=2 tests/unit

integration: programs ## On real API servers and Kueue; each of the WORKERS has a control plane of its own
	$(BIN)/pytest -m "not slow" --numprocesses=$(WORKERS) tests/integration

programs: $(READY) ## Install what the sandbox runs
	$(BIN)/python -c "from fournos.sandbox import programs; programs.prepare()"

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

crds: $(READY) ## Generate the chart's CRDs from the models
	$(BIN)/python -m fournos.api.crds charts/fournos/crds

e2e: $(READY) ## Real pods under a contained kubelet; needs root
	$(BIN)/pytest tests/e2e

chaos: $(READY) ## 500 faults over 1,000 jobs; SEED=n repeats a run's choices
	$(BIN)/python -m tests.chaos --seed $(or $(SEED),1)

bench: $(READY) ## Speed and memory, each beside its floor
	$(BIN)/python -m benchmarks
	$(BIN)/python benchmarks/barrier.py

replay: $(READY) ## Recorded node faults: FAULTS=file JOBS=file, and optionally MINUTES=n RESULTS=folder
	$(BIN)/python -m benchmarks.replay $(if $(FAULTS),--faults "$(FAULTS)") $(if $(JOBS),--jobs "$(JOBS)") \
		$(if $(MINUTES),--minutes "$(MINUTES)") $(if $(RESULTS),--results "$(RESULTS)")

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
