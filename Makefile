PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PARALLEL := --numprocesses auto --dist worksteal --quiet

.PHONY: demo test lint check format test-slow test-postgres test-real soak bench bench-service bench-workers bench-retrieval bench-erasure bench-plans bench-sleepers constraints

demo: .venv/.local  ## A tour on a real model. ARGS=--recorded needs no download
	@$(BIN)/legate demo $(ARGS)

test: .venv/.dev  ## The tests that need no download or key
	$(BIN)/pytest $(PARALLEL) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

format: .venv/.dev
	$(BIN)/ruff check --fix --quiet
	$(BIN)/ruff format

test-slow: .venv/.dev  ## Exhaustive and many-process tests, which need no download either
	$(BIN)/pytest -m 'slow and not real_servers and not postgres' $(PARALLEL) $(ARGS)

# What both databases must do alike. `make test` runs the same files on SQLite.
CONTRACT := tests/store tests/projections/test_queries.py tests/runtime/teams/test_jobs.py \
	$(addprefix tests/application/,runs/test_approvals.py runs/test_deferred_calls.py runs/test_waiting_tasks.py) \
	$(addprefix tests/application/,sessions/test_erasure.py admin/test_proofs.py) \
	$(addprefix tests/api/test_,queue.py readiness.py reading.py streams.py waiting_sessions.py)

test-postgres: .venv/.dev  ## The contract suite on a cluster of its own, workers, deployment, plans on servers
	$(BIN)/pytest --postgres $(CONTRACT) $(PARALLEL) $(ARGS)
	$(BIN)/pytest -m postgres tests/postgres tests/plans $(PARALLEL) $(ARGS)

test-real: .venv/.dev  ## Those on a small real model, on servers from npm or in a browser
	$(BIN)/pytest -m 'real_models or real_servers' $(PARALLEL) --dist loadfile $(ARGS)

soak: .venv/.dev  ## 5,000 kills at random instants, amid forks, commands and reads of the files
	$(BIN)/python -m tests.crashes.soak $(ARGS)

bench: .venv/.dev  ## A turn's cost, and its growth. ARGS='--peers FOLDER' adds other frameworks
	$(BIN)/python benchmarks/run.py $(ARGS); missed=$$?; $(BIN)/python benchmarks/growth.py && exit $$missed

bench-service: .venv/.dev
	$(BIN)/python benchmarks/service.py $(ARGS)

bench-workers: .venv/.dev
	$(BIN)/python benchmarks/workers.py $(ARGS)

bench-retrieval: .venv/.dev
	$(BIN)/python benchmarks/retrieval.py

bench-erasure: .venv/.dev
	$(BIN)/python benchmarks/erasure.py $(ARGS)

bench-plans: .venv/.dev
	$(BIN)/python benchmarks/plans.py $(ARGS)

bench-sleepers: .venv/.dev
	$(BIN)/python benchmarks/sleepers.py $(ARGS)

constraints: .venv/.dev  ## Pin the dependencies. ARGS=--upgrade moves the pins
	$(BIN)/uv pip compile pyproject.toml --extra dev --quiet --no-header --no-annotate \
		--universal --python-version 3.11 --output-file constraints.txt $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.local .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@
