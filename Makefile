PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# A strict editable install links each file, so it is redone when a directory gains or loses one.
DIRECTORIES := $(shell find api cli coordinator core party proto -type d ! -name __pycache__)
EDITABLE := --config-settings editable_mode=strict --editable
# Without bytecode, each worker would rewrite the assertions of every test module in every run.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest
AT_FLOORS := PYTHONPATH="$(CURDIR)/build/floors" $(BIN)

.PHONY: demo bytecode test test-slow test-floors lint generate check-proto check-install

demo: $(VENV)/product
	$(BIN)/duobayes demo

# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile the product.
bytecode: $(VENV)/tools
	$(BIN)/python -m compileall -q build/__editable__.duobayes-*

# Three workers fill two cores, since many tests wait for a daemon.
test: bytecode
	$(PYTEST) --numprocesses 3 --dist worksteal

test-slow: bytecode
	$(PYTEST) -m 'slow or hypothesis' --hypothesis-profile exploring --timeout 0 \
		--numprocesses 3 --dist worksteal

# The lowest versions that pyproject.toml allows go before the usual ones on the path. The dry run
# fails unless those are the versions that Python finds, and their own requirements are met.
test-floors: bytecode build/floors/pins.txt
	$(AT_FLOORS)/python -m pip install --quiet --dry-run --no-index --requirement build/floors/pins.txt
	$(AT_FLOORS)/pytest --numprocesses 3 --dist worksteal @tests/floors.txt

build/floors/pins.txt: pyproject.toml .ci/floors.py | $(VENV)/tools
	rm -rf $(@D) && mkdir -p $(@D)
	$(BIN)/python .ci/floors.py > $(@D)/requested.txt
	$(BIN)/python -m pip install --quiet --no-deps --target $(@D) --requirement $(@D)/requested.txt
	mv $(@D)/requested.txt $@

lint: $(VENV)/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

generate: build/generated
	cp build/generated/duobayes/proto/* proto/

check-proto: build/generated
	for file in build/generated/duobayes/proto/*; do diff -u proto/$${file##*/} $$file || exit; done

# The demo must run outside the checkout, installed from a wheel and from a git URL.
check-install: $(VENV)/tools
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/python -m build --outdir "$$scratch" . >/dev/null; \
	$(PYTHON) -m venv "$$scratch/venv"; \
	for source in "$$scratch"/*.whl "git+file://$(CURDIR)"; do \
		"$$scratch/venv/bin/pip" install --quiet --constraint constraints.txt "$$source"; \
		(cd "$$scratch" && venv/bin/duobayes demo --out result --force >/dev/null); \
		"$$scratch/venv/bin/pip" uninstall --quiet --yes duobayes; \
	done

.PHONY: build/generated
build/generated: $(VENV)/tools
	rm -rf $@ && mkdir -p $@
	PATH="$(abspath $(BIN)):$$PATH" python -m grpc_tools.protoc -Iduobayes/proto=proto \
		--python_out=$@ --mypy_out=quiet:$@ duobayes/proto/holder.proto

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/product: pyproject.toml constraints.txt $(DIRECTORIES) | $(BIN)/python
	$(PIP) $(EDITABLE) .
	touch $@

$(VENV)/tools: pyproject.toml constraints.txt $(DIRECTORIES) | $(BIN)/python
	$(PIP) $(EDITABLE) '.[dev]'
	touch $@ $(VENV)/product
