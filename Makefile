PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
BUF ?= $(or $(shell command -v buf),.tools/bin/buf)
GENERATED := proto/seatrial_proto
# The tests start hundreds of interpreters, and each would otherwise compile Seatrial again.
PYTEST := PYTHONDONTWRITEBYTECODE= PATH="$(abspath .tools/bin):$$PATH" $(BIN)/pytest $(PYTEST_ARGS)
# On two cores, four workers fill the time in which tests wait for other processes.
WORKERS ?= 4
FAULT ?= slow-link

.PHONY: demo schema test test-gpu tools lab lint proto check-proto root gpu clean manifests e2e

test: .venv/.dev tools
	$(PYTEST) -m 'not alone and not gpu' --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder
	$(PYTEST) -m 'alone or gpu'

# Root leaves no file in the checkout, where it would stop its owner's next make.
as_owner = $(if $(SUDO_USER),sudo -u "$$(stat -c %U .)" )$(MAKE) --silent PYTHON=$(PYTHON)

e2e:
	@$(as_owner) .venv/.dev tools
	PYTHONDONTWRITEBYTECODE=1 PATH="$(abspath .tools/bin):$$PATH" $(BIN)/python -m tests.e2e $(PYTEST_ARGS)

test-gpu: gpu .venv/.dev
	@$(BIN)/python -c 'import torch; torch.zeros(1, device="cuda")' || \
	{ echo "torch cannot use this GPU: see docs/not-tested.md" >&2; exit 2; }
	$(BIN)/pytest $(PYTEST_ARGS) -m gpu

gpu:
	@nvidia-smi -L 2>/dev/null | grep -q '^GPU ' || \
	{ echo "make test-gpu needs an NVIDIA GPU, and nvidia-smi lists none" >&2; exit 2; }

tools:
	@tools/install-test-tools.sh

demo: .venv/.base
	$(BIN)/seatrial demo --html demo-report.html

lab: root
	@$(as_owner) .venv/.torch
	PYTHONDONTWRITEBYTECODE=1 $(BIN)/python -m benchmarks.netlab --fault $(FAULT)

root:
	@test "$$(id -u)" = 0 || { echo "make lab needs root, to create network namespaces: sudo make lab" >&2; exit 2; }

lint: .venv/.dev check-proto
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The Python of packages seatrial.v1 and datamodels (NVSentinel's) goes under seatrial_proto.
protoc = PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc \
	-Iseatrial_proto/v1=proto/seatrial/v1 -Iseatrial_proto/datamodels=proto/datamodels \
	--python_out=$(1) --grpc_python_out=$(1) \
	--mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) proto/seatrial/v1/*.proto proto/datamodels/*.proto

proto: .venv/.dev
	$(call protoc,proto)

check-proto: .venv/.dev $(BUF)
	$(BUF) lint proto
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call protoc,$$fresh) && \
	diff -r -x __init__.py -x __pycache__ -x py.typed "$$fresh/seatrial_proto" $(GENERATED) || \
	{ echo "The generated code is out of date: run make proto" >&2; exit 1; }

schema: .venv/.base
	$(BIN)/python -m tools.report_schema > docs/report.schema.json
	$(BIN)/python -m tools.pod_types > catalog/seatrial_catalog/spec/pod_types.json

manifests: .venv/.base tools
	PATH="$(abspath .tools/bin):$$PATH" $(BIN)/python -m tools.manifests kubectl

include images/images.mk

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	{ echo "Seatrial needs Python 3.11 or later: name one, as in make PYTHON=python3.12" >&2; exit 2; }
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.torch: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[torch]'
	@touch .venv/.base $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[torch,dev]'
	@touch .venv/.base .venv/.torch $@

.tools/bin/buf:
	@command -v micromamba >/dev/null || { echo "Put buf or micromamba on PATH" >&2; exit 2; }
	@tools/install-test-tools.sh

clean:
	rm -rf .venv .tools dist
