# Each target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint requirements.txt

.PHONY: demo quickstart test test-quick lint

demo: .venv/has-flexrel
	$(BIN)/flexrel caption --example coffee --box 170,15,412,305 --box 322,220,415,328 --length 1,4,8 --draw runs/demo.png

quickstart: .venv/has-flexrel
	$(BIN)/python train.py --config configs/quickstart.py --workdir runs/quickstart

test: .venv/has-test-tools
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal $(ARGS)

test-quick: ARGS = -m quick
test-quick: test

lint: .venv/has-test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "FlexRel needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/has-flexrel: pyproject.toml requirements.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

# The TPU compiler is built for Linux on x86-64 alone, and not every package mirror carries it.
.venv/has-test-tools: pyproject.toml requirements.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev,bench]'
	$(INSTALL) --quiet 'jax[tpu]' || echo 'The TPU compiler did not install, so the tests that need it will skip.'
	touch $@ .venv/has-flexrel
