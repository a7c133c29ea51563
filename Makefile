PYTHON ?= python3
BIN := .venv/bin
PROTO_BASELINE := protos/released.binpb
UV_INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)
# The tests start hundreds of processes, and each would compile every module anew.
unexport PYTHONDONTWRITEBYTECODE
# Twice as many workers as CI has cores, since many tests wait for servers.
# tests/conftest.py orders the files.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-shared lint lint-python lint-protos stubs proto-baseline pins bench clean

run: .venv/runtime
	$(BIN)/python examples/demo.py

# With GANGYARD_SHARED set, the checks of test-shared run too, on the same servers.
# KUBERNETES=1.30 takes that version's servers, and TESTS=PATH only those tests.
test: .tools/installed $(KUBERNETES:%=.tools/kubernetes-%)
	$(PYTEST) $(if $(GANGYARD_SHARED),-m '') $(TESTS)

# Checks on users' manifests, real traces and recorded decisions, which are not in this repository.
test-shared: .tools/installed
	$(PYTEST) -m shared

lint: lint-python lint-protos

lint-python: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-protos: .tools/installed
	.tools/bin/buf lint
	.tools/bin/buf breaking --against $(PROTO_BASELINE)
	.tools/bin/buf format --diff --exit-code
	$(BIN)/python scripts/generate_stubs.py --check

stubs: .venv/dev
	$(BIN)/python scripts/generate_stubs.py

# At a release: `make lint` then refuses any change that would break a client of these protos.
proto-baseline: .tools/installed
	.tools/bin/buf build --exclude-source-info --output $(PROTO_BASELINE)

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
		--no-annotate --output-file constraints.txt pyproject.toml

# A missed target fails it, once all have run.
bench: .tools/installed
	@for each in benchmarks/*.py; do echo "== $$each"; $(BIN)/python $$each || missed="$$missed $$each"; \
	done; test -z "$$missed" || { echo "Missed or failed:$$missed"; exit 1; }

clean:
	rm -rf .venv .tools dist

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV_INSTALL) --editable .
	touch $@

.venv/dev: .venv/runtime
	$(UV_INSTALL) --editable '.[dev]'
	touch $@

.tools/installed: scripts/install_tools.py scripts/kafka-pom.xml examples/go/go.mod .venv/dev
	$(BIN)/python scripts/install_tools.py .tools
	touch $@

.tools/kubernetes-%: | .venv/dev
	$(BIN)/python scripts/install_tools.py $@ $*
