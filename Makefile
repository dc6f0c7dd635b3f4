BIN := .venv/bin
LOCK := requirements.lock
# Not `networks`: PyTorch downloads gigabytes, so .ci/versions tests it in an environment of its own.
LOCKED_EXTRAS := tools dask colmap ros test
UV := .venv-uv/bin/uv

ifdef ROS_DISTRO
# ROS's compiled modules need the system's Python and the NumPy that they were built for, so the lock file is not used.
PYTHON ?= /usr/bin/python3
VENV_OPTIONS := --system-site-packages
STAMP := .venv/.installed-$(ROS_DISTRO)
# pip, because uv ignores system packages and would install newer copies over them.
define INSTALL
$(UV) pip install --quiet --python $(BIN)/python pip
$(BIN)/pip install --quiet --editable '.[tools,dask,colmap,test]' $(shell $(PYTHON) -c "import cv2, numpy; \
	print(f'numpy=={numpy.__version__} opencv-python-headless=={cv2.__version__}.*')")
endef
else
# rclpy and pycolmap have no wheels for Python 3.15.
PYTHON ?= $(shell cat .python-version)
STAMP := .venv/.installed-wheels
# Not `pip sync`: it takes the egg-info inside the ROS wheels for stray packages, and uninstalls rclpy on its second run.
define INSTALL
$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --build-constraints $(LOCK) --requirements $(LOCK)
$(UV) pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
endef
endif

.PHONY: demo test benchmark venv lock check-interpreter
demo: venv
	$(BIN)/critcam demo

test: venv
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest

# For example: make benchmark ARGS='graph --data sequences'
benchmark: venv
	$(BIN)/python -m benchmarks $(ARGS)

# The build is incremental: it compiles only the kernels whose source has changed.
venv: $(STAMP)
	$(BIN)/python setup.py --quiet build_ext --inplace

# setuptools is locked too: it builds this package and those dependencies that have no wheel.
lock: $(UV)
	echo setuptools | $(UV) pip compile --quiet --upgrade $(LOCKED_EXTRAS:%=--extra %) --python-version $(shell cat .python-version) \
		--python-platform linux --no-annotate --custom-compile-command 'make lock' --output-file $(LOCK) setup.py -

$(STAMP): setup.py $(LOCK) .venv/pyvenv.cfg
	$(INSTALL)
	touch $@

# Recreates .venv if its Python version is not PYTHON's, or if it was installed for another ROS.
.venv/pyvenv.cfg: check-interpreter | $(UV)
	@expected=$$($(UV) python find --system --no-project --show-version $(PYTHON) 2>/dev/null); \
	test "$$($(BIN)/python -V 2>/dev/null)" = "Python $$expected" -a -z "$(filter-out $(STAMP),$(wildcard .venv/.installed*))" \
		|| $(UV) venv --quiet --clear --no-project --python $(PYTHON) $(VENV_OPTIONS) .venv

# In /, because a pyenv shim fails here if pyenv lacks the version in .python-version.
$(UV):
	cd / && python3 -m venv --clear "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet $(or $(shell grep -s '^uv==' $(LOCK)),uv)
