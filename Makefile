ENV := $(CURDIR)/.conda
BIN := $(ENV)/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

.PHONY: env demo test lint

env: .conda/.project

demo: env
	"$(BIN)/lowshot" demo

test: env
	"$(BIN)/python" -m pytest

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

.conda/.packages: environment.yml
	@test -n "$(CONDA)" || { echo "Put conda, mamba or micromamba on the PATH first."; exit 1; }
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
	touch $@

.conda/.project: .conda/.packages setup.py
	"$(BIN)/python" -m pip install --quiet --editable ".[dev,proposals,onnx,mining,cluster]"
	"$(BIN)/python" -m pip install --quiet --no-deps lvis==0.5.3  # its OpenCV would replace ours
	touch $@
