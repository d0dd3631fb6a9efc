ENV := $(CURDIR)/.conda
BIN := $(ENV)/bin
DETECTRON2 := $(ENV)/lib/python$(shell cat .python-version)/site-packages/detectron2
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

.PHONY: env demo test lint

env: .conda/.project

demo: env
	"$(BIN)/lowshot" demo

test: env
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# conda-forge has no detectron2 for this Python, so its Python files come from the build for 3.12.
.conda/.packages: environment.yml tools/no_extension.py
	@test -n "$(CONDA)" || { echo "Put conda, mamba or micromamba on the PATH first."; exit 1; }
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
	"$(CONDA)" create --yes --quiet --prefix "$(ENV)/donor" --no-deps \
		--override-channels --channel conda-forge "detectron2=0.6=cpu_py312*"
	mv "$(ENV)/donor/lib/python3.12/site-packages/detectron2" "$(DETECTRON2)"
	rm -r "$(ENV)/donor" "$(DETECTRON2)"/_C.*.so
	cp tools/no_extension.py "$(DETECTRON2)/_C.py"
	touch $@

.conda/.project: .conda/.packages setup.py
	"$(BIN)/python" -m pip install --quiet --editable ".[dev,proposals,onnx,mining,cluster]"
	"$(BIN)/python" -m pip install --quiet --no-deps lvis==0.5.3  # its OpenCV would replace ours
	touch $@
