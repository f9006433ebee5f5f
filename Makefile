PYTHON ?= python3
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.11

.PHONY: demo test lint gpu-check newest-tifffile lab site assignment marks figures study league

demo: .venv/.installed
	$(BIN)/melu run

# One thread for each of two workers: threads that share a core spend their time waiting for each other.
test: .venv/.marking
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIOME) ci --error-on-warnings

# Needs uv. The newest tifffile wants a newer Python than our oldest, and these tests need no torch.
newest-tifffile:
	uv run --no-project --isolated --upgrade --python 3.12 --with tifffile,imagecodecs,pillow,pytest,pydantic,natsort,filelock \
	  python -m pytest --noconftest tests/datasets/test_tiff.py

# Installs nothing, since a GPU's node often has a torch of its own and no internet.
DEVICE ?= cuda
gpu-check:
	@PYTHONPATH=".$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py --device $(DEVICE)

lab: .venv/.installed
	$(BIN)/melu lab notebooks

# ADDRESS is where the site will be. ON_GITHUB is a folder with its notebooks, for Colab.
site: .venv/.installed
	$(BIN)/sphinx-build --fresh-env --conf-dir docs/site --doctree-dir build/doctrees \
	  -D html_baseurl="$(ADDRESS)" -D on_github="$(ON_GITHUB)" . build/site

assignment: .venv/.marking
	$(BIN)/python -m assignment release --address "$(ADDRESS)"

ANSWERS ?= answers
MARKS ?= marks
marks: .venv/.marking
	$(BIN)/python -m assignment mark "$(ANSWERS)" --out "$(MARKS)"

figures: .venv/.installed
	$(BIN)/python scripts/redraw.py

# Trains what STUDY lacks. Name an empty folder to make the shipped study from nothing.
STUDY ?= data/study
TRAIN = $(BIN)/melu run --workers 2 --out "$(STUDY)" --no-report
CAPPED = $(TRAIN) --preset tuned kather2016
THROUGH = $(TRAIN) kather2016 --groups none --max-steps 0
FROZEN = $(TRAIN) lymphoma --trainable activations
LAPTOP = $(TRAIN) --preset laptop
QUICK = $(TRAIN) --preset quick
PAPER = $(TRAIN) cho --preset paper --activations relu,melu4@1 --only-fold 0
SETS = cho laryngeal lymphoma kather2016 --groups none
READOUTS = readout_relu,readout_prelu,readout_melu8,readout_melu8_linear
study: .venv/.installed
	$(TRAIN) cho laryngeal lymphoma --repeats 12
	$(TRAIN) cho laryngeal lymphoma --activations prelu,melu8@1 --repeats 3
	$(CAPPED) --activations relu --repeats 3
	$(CAPPED) --activations prelu,melu8@1
	$(CAPPED) --groups none --activations relu --repeats 3
	$(THROUGH) --activations relu,melu8@1,prelu --repeats 3
	$(THROUGH) --repeats 1
	$(TRAIN) kather_sample --activations relu --repeats 5
	$(TRAIN) kather_sample --activations prelu,melu8@1 --repeats 2
	$(FROZEN) --activations relu,melu8@1,melu8@255
	$(FROZEN) --learning-rate 0.03 --activation-rate 1 --activations relu --repeats 3
	$(FROZEN) --learning-rate 0.03 --activation-rate 1 --activations melu8@1
	$(LAPTOP) lymphoma --repeats 12
	$(LAPTOP) lymphoma --activations stochastic --repeats 8
	$(LAPTOP) lymphoma --activations melu8@auto
	$(PAPER) --weights timm/resnet50.tv_in1k
	$(QUICK) $(SETS) --activations $(READOUTS)
	$(QUICK) $(SETS) --activations readout_melu8 --read-layers last
	$(QUICK) kather2016 --activations readout_melu8
	$(QUICK) kather_sample
	$(QUICK) kather_sample --groups none

# Trains what LEAGUE lacks, and writes data/league from it.
LEAGUE ?= studies/league
league: .venv/.installed
	OMP_NUM_THREADS=1 $(BIN)/python scripts/league.py "$(LEAGUE)"

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

# Apart, since nbgrader adds its menus to JupyterLab.
.venv/.marking: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable ".[marking]"
	touch $@
