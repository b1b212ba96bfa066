PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-bounds setup

demo: setup
	$(BIN)/python scripts/train.py --config configs/example.yaml --overwrite
	$(BIN)/rerank apply --model runs/example --nbest configs/example/test.nbest.gz --out runs/example/test.out
	$(BIN)/rerank evaluate --model runs/example --nbest configs/example/test.nbest.gz --ref configs/example/test.en
	$(BIN)/rerank export --model runs/example --template configs/example/moses.ini --out runs/example/moses.ini
	@echo "The reranked test set is runs/example/test.out; the tuned weights are in runs/example/moses.ini."

test: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto --maxprocesses 4

# Numba checks no bounds unless told to. Its own cache keeps these slower kernels apart.
test-bounds: setup
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.venv/checked-kernels $(BIN)/pytest

setup: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@
