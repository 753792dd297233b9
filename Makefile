PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test unit lint crds e2e chaos bench replay

demo: $(READY) ## Watch a cluster die and lose its waiting job to another
	$(BIN)/fournos demo

test: lint ## Everything that CI runs
	@# Or, under PYTHONDONTWRITEBYTECODE, each of the hundreds of daemons and commands would compile the source again.
	$(BIN)/python -m compileall -q fournos hearth
	$(BIN)/pytest

unit: $(READY) ## The tests that need no control plane
	$(BIN)/pytest tests/unit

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

replay: $(READY) ## Recorded node faults: FAULTS=file JOBS=file, and optionally MINUTES=n COMMIT=id RESULTS=folder
	$(BIN)/python -m benchmarks.replay $(if $(FAULTS),--faults "$(FAULTS)") $(if $(JOBS),--jobs "$(JOBS)") \
		$(if $(MINUTES),--minutes "$(MINUTES)") $(if $(COMMIT),--commit "$(COMMIT)") $(if $(RESULTS),--results "$(RESULTS)")

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
