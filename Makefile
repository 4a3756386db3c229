PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n 2
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
WORDS := seqtrain blorple snorkelling quantish zibberflap

.PHONY: demo test test-all test-gpu gpu-check soak bench docs

demo: .venv/demo
	$(BIN)/seqtrain +recipe=quickstart run.dir=runs/quickstart
	@printf '\nWords that it never saw:\n'
	@printf '%s\n' $(WORDS) > runs/quickstart/words.txt
	@$(BIN)/seqtrain predict runs/quickstart --input runs/quickstart/words.txt \
		| paste runs/quickstart/words.txt - | expand -t 16
	@printf '\nThe curves:\n  $(BIN)/tensorboard --logdir runs\n'
	@printf 'Your own files:\n  $(BIN)/seqtrain +recipe=translation'
	@printf ' data.train.source=train.en data.train.target=train.de\n'

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	$(PYTEST) -m "not slow"

# What `make test` leaves out: the tests that train for longer or start many processes.
test-all: .venv/dev
	$(PYTEST) -m slow

test-gpu: .venv/dev
	$(BIN)/pytest -q -m gpu

gpu-check: .venv/dev
	$(BIN)/python -m benchmarks.gpu_check

soak: .venv/dev
	OPTIONS_TOGETHER=3 $(PYTEST) tests/options
	$(BIN)/python -m benchmarks.soak

bench: .venv/dev
	$(BIN)/python -m benchmarks.peers

docs: .venv/dev
	$(BIN)/python -m docs.reference
	$(BIN)/python -m docs.api
	$(BIN)/python -m docs.commands

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[demo]'
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[demo,documents,export,hf,joblib,mlflow,optuna,parquet,rouge,serve,slurm,speech,spreadsheet,wandb,dev]'
	@touch $@
