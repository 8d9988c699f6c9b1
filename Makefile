PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint bundle bench

lab: .venv/lab.stamp
	$(BIN)/ptxlab lab

test: .venv/dev.stamp .venv/colab.stamp
	$(BIN)/python -m tests.support.browser
	$(BIN)/pytest -n auto --dist loadfile

lint: .venv/dev.stamp js/node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	cd js && npm run --silent check && npm run --silent lint

bundle: js/node_modules
	cd js && npm run --silent build

bench: .venv/dev.stamp
	$(BIN)/pip install --quiet --editable ".[bench]"
	for script in simulator checks tensor_cores compiled debugger notebook browser_site code_quality programs; do $(BIN)/python benchmarks/$$script.py || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/lab.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[lab]"
	touch $@

.venv/dev.stamp: pyproject.toml Makefile | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[lab,toolchain,site,dev]"
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/oldest-bindings "cuda-bindings==12.9.0"
	touch $@

.venv/colab.stamp: pyproject.toml tests/hosts/colab.txt | .venv/dev.stamp
	$(PYTHON) -m venv --clear --without-pip .venv/colab
	$(BIN)/pip --python .venv/colab install --quiet --no-compile --requirement tests/hosts/colab.txt --editable .
	touch $@

js/node_modules: js/package-lock.json
	cd js && npm ci --no-audit --no-fund
	touch $@
