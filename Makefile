# Each target makes the virtual environment that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
# The extra for the GPU's targets: gpu for CUDA 12, or gpu-cuda13.
GPU ?= gpu
DATA ?= ../shared/data

.PHONY: demo docs test test-slow test-lowest test-gpu lint benchmark benchmark-gpu figures
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/bin/python pipeline/demo.py

# The manual as a site in build/site. Any warning, such as that of a broken link, is an error.
docs: .venv-test/installed
	.venv-test/bin/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs build/site

test: .venv-test/installed
	.venv-test/bin/pytest -n 2 --dist loadfile

test-slow: .venv-test/installed
	.venv-test/bin/pytest -m slow

# The core tests, with each direct dependency at the oldest release that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet uv hypothesis pytest pytest-timeout
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --reinstall-package zarrboost '.[grids,notebooks,onnx,plots,s3]' 'moto[server]>=5.1'
	.venv-lowest/bin/pytest $(patsubst %,tests/%,train/test_training.py train/test_one_model.py cli engine store model/test_file_limits.py readers/test_grids.py plots)

test-gpu: .venv-$(GPU)/installed
	.venv-$(GPU)/bin/python -m pip install --quiet hypothesis pytest pytest-timeout
	ZARRBOOST_REQUIRE_GPU=1 .venv-$(GPU)/bin/pytest tests/kernels -k hardware

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

benchmark: .venv-test/installed
	.venv-test/bin/python benchmarks/train.py $(ARGS)

# Runs each command of docs/performance.md, which takes some hours. DATA is the folder with the real tables.
figures: .venv-test/installed
	.venv-test/bin/python -m pip install --quiet --no-deps bonsai-gbt chimeraboost
	grep '^python benchmarks/' docs/performance.md | PATH="$$PWD/.venv-test/bin:$$PATH" DATA='$(DATA)' sh -ex

benchmark-gpu: .venv-$(GPU)/installed
	.venv-$(GPU)/bin/python -m pip install --quiet catboost xgboost
	.venv-$(GPU)/bin/python benchmarks/gpu.py $(ARGS)

.venv-%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
