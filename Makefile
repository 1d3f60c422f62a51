.DEFAULT_GOAL := help
.PHONY: help setup figures clear-cache test lint unit-test notebook-test verify verify-core book lab advise predict browser-test bench pins

# VENV= selects the virtual environment's directory, and PYTHON= the interpreter that creates it. Without
# VENV=, an active conda environment is used if it has the packages of environment.yml.
VENV := .venv
ifeq ($(origin VENV),file)
IN_CONDA := $(shell test -n "$$CONDA_PREFIX" && "$$CONDA_PREFIX/bin/python" -c \
	'import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, ["l2lab", "numba", "nbval", "papermill"])))' \
	2>/dev/null && echo yes)
endif
ifdef IN_CONDA
PY := "$$CONDA_PREFIX/bin/python"
else
PY := $(VENV)/bin/python
setup: $(VENV)/installed
endif
export PYTHONPATH := $(CURDIR)

# Command-line settings reach Python through the environment, unexpanded by make and by the shell.
override PARAMS := $(value PARAMS)
override SCHEDULER := $(value SCHEDULER)
export PARAMS SCHEDULER
ADVISE := TARGET TASK MODEL POSITIVE GROUP ROWS DROP KEEP CATEGORICAL MISSING HIDDEN SEED SHEET ENCODING OUT
PREDICT := THRESHOLD SHEET ENCODING OUT
SETTINGS := $(sort DATA MODEL $(ADVISE) $(PREDICT))
COMMAND_LINE := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
$(foreach name,$(filter $(SETTINGS),$(COMMAND_LINE)),$(eval override export L2LAB_$(name) := $$(value $(name))))
unexport $(SETTINGS)
select_given = $(foreach name,$(filter $(COMMAND_LINE),$(1)),$(if $(L2LAB_$(name)),$(name)))
format_options = $(foreach name,$(call select_given,$(1)),--$(shell echo $(name) | tr A-Z a-z)="$$L2LAB_$(name)")
format_files = $(foreach name,$(call select_given,$(1)),"$$L2LAB_$(name)")
check_settings = $(foreach name,$(filter-out PY PYTHON VENV $(1),$(COMMAND_LINE)),$(error there is no setting $(name); use $(1)))
MAKEOVERRIDES :=

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-14s %s\n", $$1, $$2}' Makefile

setup: ## Create .venv, or VENV=, from the pinned versions (every command does so on first use)

$(VENV)/installed: requirements.txt pyproject.toml
	python=$$(sh scripts/find-python.sh "$(PYTHON)") && "$$python" -m venv $(VENV)
	$(PY) -m pip install --quiet --requirement requirements.txt
	$(PY) -m pip install --quiet --no-deps --editable .
	touch $@

figures: setup ## Redraw everything, and train what is not cached. Or one, into results/: NOTEBOOK=patterns PARAMS='n_train=[10, 100]'
	@$(PY) -m scripts.figures $(NOTEBOOK) --parameters="$$PARAMS" --scheduler="$$SCHEDULER"

clear-cache: ## Delete the cached training results of make figures and make lab
	rm -rf build/cache

test: lint unit-test notebook-test ## The three below, then nbval on the verification notebook
	$(PY) -m scripts.verify verification

lint: setup ## Check style, formatting and types
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy

PYTEST := $(PY) -m pytest -q --numprocesses=auto --maxprocesses=4 --dist=worksteal

unit-test: setup ## Run the unit tests
	$(PYTEST) --ignore=tests/test_notebooks.py

notebook-test: setup ## Run every notebook at a tiny size
	$(PYTEST) tests/test_notebooks.py

CORE := overview verification patterns nodes layers per-layer two-dimensions assumptions law training advise explorer template
CORE += l2-is-a-prior 1-replication 2-law 3-bayes 4-use

verify-core: setup ## Verify only the replication and the quick notebooks. CI runs this
	$(PY) -m scripts.verify $(CORE)

verify: setup ## Retrain without the cache, and compare every output, table and figure with the committed ones
	$(PY) -m scripts.verify $(NOTEBOOK)

book: setup ## Build the static site in build/book from the committed notebooks and docs. It executes no notebook
	$(PY) -m scripts.book

lab: setup ## Open JupyterLab
	L2LAB_CACHE="$(CURDIR)/build/cache" JUPYTER_PATH="$(CURDIR)/scripts/jupyter" JUPYTER_CONFIG_PATH="$(CURDIR)/scripts/jupyter" \
		$(PY) -m jupyterlab $(LAB_OPTIONS)

advise: setup ## A model, a report and λ for your table: DATA=patients.csv TARGET=outcome (more in docs/advice.md)
	@$(call check_settings,DATA $(ADVISE))$(PY) -m l2lab advise $(call format_options,$(ADVISE)) $(call format_files,DATA)

predict: setup ## Predict for new rows: MODEL=results/advice/patients/model.json DATA=new.csv
	@$(call check_settings,MODEL DATA $(PREDICT))$(PY) -m l2lab predict $(call format_options,$(PREDICT)) $(call format_files,MODEL DATA)

browser-test: setup ## Drive the explorer, the book and the report in a browser (needs Chromium on the PATH, or in CHROMIUM)
	$(PY) -m pytest -q -m browser

# Some machines pin OpenBLAS to an old CPU, which would slow the other libraries.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PY) -m

bench: setup ## Run the PyTorch and Keras snippets, and time l2lab beside JAX, CatBoost and others (installs them)
	$(PY) -m pip install --quiet --editable '.[bench]'
	$(BENCH) benchmarks.snippets
	$(BENCH) benchmarks.gradients
	$(BENCH) benchmarks.engine
	$(BENCH) benchmarks.engine --one --name one-network
	$(BENCH) benchmarks.minimum
	$(BENCH) benchmarks.estimation
	$(BENCH) benchmarks.transfer
	$(BENCH) benchmarks.adamw
	$(BENCH) benchmarks.prediction
	$(BENCH) benchmarks.regularizers
	$(BENCH) benchmarks.sampler
	$(BENCH) benchmarks.convergence
	$(BENCH) benchmarks.scaling
	$(BENCH) benchmarks.estimators

pins: ## Regenerate requirements.txt from pyproject.toml (needs uv)
	uv pip compile --quiet --upgrade --universal --python-version 3.14 --no-annotate --no-header pyproject.toml \
		--extra notebooks --extra book --extra cluster --extra test --extra browser --output-file requirements.txt
