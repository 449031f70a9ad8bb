# Each target sets up what it needs in .venv. The machine needs only Python 3.11 or newer.

VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
# The tests mostly wait on their control planes, so even two cores keep three of them busy.
JOBS ?= 3
PIP_ZIPAPP ?= https://bootstrap.pypa.io/pip/pip.pyz

NO_ROOT := $(BIN)/pytest $(addprefix --ignore=tests/,node stack dra ecosystem) --numprocesses=$(JOBS) --dist=loadfile

.PHONY: help demo test test-all test-dra test-node test-stack test-ecosystem test-oldest lint setup

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 18

demo: $(VENV)/.runtime ## Compare plain kube-scheduler with gpupack; ARGS=--keep leaves the cluster up
	@$(BIN)/gpupack demo $(ARGS)

test: setup ## Run the quick tier: every rule, and the installed main path. ARGS go to pytest
	$(NO_ROOT) -m "not slow" $(ARGS)

test-all: setup ## Run all the tests that need no root
	$(NO_ROOT) $(ARGS)

test-node: setup ## Run the tests on a real kubelet and containerd, as root
	$(BIN)/pytest tests/node $(ARGS)

test-stack: setup ## Test the built image and the chart on NVIDIA's device plugin and toolkit, as root
	$(BIN)/pytest tests/stack --verbose $(ARGS)

test-dra: setup ## The same on NVIDIA's DRA driver, as root; needs Go
	$(BIN)/pytest tests/dra --verbose $(ARGS)

test-ecosystem: setup ## Test with real Kueue and Karpenter; needs Go, and minutes to build them
	$(BIN)/pytest tests/ecosystem --verbose $(ARGS)

test-oldest: export GPUPACK_LAB_KUBERNETES = 1.30.3
test-oldest: setup ## Test the chart, its CEL and the main path on the oldest supported Kubernetes
	$(BIN)/pytest tests/chart tests/webhook/test_api_*.py --numprocesses=$(JOBS) --dist=loadfile $(ARGS)
	$(BIN)/pytest tests/stack/test_main_path.py --verbose $(ARGS)

lint: setup ## Check format, style, types and layers
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(VENV)/.development ## Install gpupack and the development tools into .venv

$(VENV)/.development: $(VENV)/.runtime
	@echo "Installing the development tools into $(VENV)"
	@$(PIP) install --requirement requirements-dev.txt
	@touch $@

$(VENV)/.runtime: pyproject.toml requirements-dev.txt deploy/chart/Chart.yaml | $(BIN)/pip
	@echo "Installing gpupack and its dependencies into $(VENV)"
	@$(PIP) install --constraint requirements-dev.txt --editable .
	@touch $@

# Debian and Ubuntu ship Python without ensurepip, and often without pip, so there are three ways to get it.
$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "gpupack needs Python 3.11 or newer: make PYTHON=/path/to/python"; exit 1; }
	@$(PYTHON) -m venv --without-pip $(VENV)
	@$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 \
	|| $(PYTHON) -m pip --quiet --python $(BIN)/python install pip 2>/dev/null \
	|| { echo "Fetching pip from $(PIP_ZIPAPP)" \
		&& $(BIN)/python -c 'import sys, urllib.request as r; r.urlretrieve(*sys.argv[1:])' \
			$(PIP_ZIPAPP) $(VENV)/pip.pyz 2>/dev/null \
		&& $(BIN)/python $(VENV)/pip.pyz --quiet install --ignore-installed --no-warn-script-location pip; } \
	|| { echo "Can't get pip. Install your Python's venv package (apt install python3-venv) and try again."; exit 1; }
