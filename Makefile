PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart demo test test-slow lint

quickstart: .venv/installed-view
	$(BIN)/python -m ustnet_jax.main --config=configs/armchair.py
	$(BIN)/ustnet evaluate runs/armchair

# Remakes the models that come with the package.
demo: .venv/installed-view
	$(BIN)/ustnet train --config=configs/armchair.py --workdir runs/armchair
	$(BIN)/ustnet train --config=configs/bases.py --workdir runs/bases
	rm -rf ustnet_jax/demo ustnet_jax/demo_bases
	$(BIN)/python data_prep/demo.py runs/armchair --out ustnet_jax/demo
	$(BIN)/python data_prep/demo.py runs/bases --out ustnet_jax/demo_bases

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup -m 'not slow'

test-slow: .venv/installed-dev .venv/installed-benchmark .venv/cuda
	$(BIN)/pytest -q -n 2 --dist loadgroup -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/ty check
	$(BIN)/lint-imports

.venv/cuda: .venv/installed-dev
	bash .ci/install-cuda $(BIN)/python

# The name ends in the extra that the target needs.
.venv/installed-%: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
