# Every target sets up .venv first. uv does the install, and fetches Python 3.14 where it is missing.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
# uv installs no bytecode, so where this is set every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

# The real BlazePose tests load this file. `make fetch-blazepose` downloads it, and needs npm.
export HOI_BLAZEPOSE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hoi-pipeline-tests/pose_landmark_full.tflite

.PHONY: install demo test test-cluster lint fetch-blazepose

install: .venv/installed

demo: install
	$(BIN)/hoi-pipeline demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

test-cluster: install
	HOI_TEST_CLUSTER=1 OMP_NUM_THREADS=1 scripts/private-slurm $(BIN)/pytest tests/pipeline/cluster/test_slurm_integration.py

fetch-blazepose:
	test -f "$$HOI_BLAZEPOSE" || ( \
		mkdir -p "$$(dirname "$$HOI_BLAZEPOSE")" \
		&& directory=$$(mktemp -d "$$HOI_BLAZEPOSE.XXXXXX") && trap 'rm -rf "$$directory"' EXIT \
		&& npm pack --loglevel error --pack-destination "$$directory" @mediapipe/pose@0.5.1675469404 \
		&& tar -xzf "$$directory"/*.tgz -C "$$directory" package/pose_landmark_full.tflite \
		&& mv "$$directory/package/pose_landmark_full.tflite" "$$HOI_BLAZEPOSE")

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The system's certificates are used so that installs work behind a company or campus proxy.
.venv/installed: export UV_SYSTEM_CERTS ?= true
.venv/installed: setup.cfg pyproject.toml .python-version | $(UV)
	$(UV) venv --allow-existing --no-project --python $$(cat .python-version) .venv
	$(UV) pip install --python $(BIN)/python --editable ".[dev]"
	touch $@

# Started from / so that version managers do not insist on .python-version before uv has fetched it.
.uv/bin/uv:
	cd / && ($(PYTHON) -m pip install --quiet --upgrade --target "$(CURDIR)/.uv" uv \
		|| ($(PYTHON) -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install --quiet uv))
