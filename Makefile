BIN := .venv/bin
# uv finds or downloads the interpreter that .python-version names, whatever `python3` is.
UV := $(firstword $(shell command -v uv) $(CURDIR)/.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode --constraint "$(CURDIR)/constraints.txt"
CONDA := $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
FROM_CONDA_FORGE = $(CONDA) create --yes --quiet --override-channels --channel conda-forge --prefix
# Where the kernel allows it, servers run in a network that has only loopback.
ISOLATED := $(shell unshare -rn ip link set lo up 2>/dev/null && \
	echo "unshare -rn sh -c 'ip link set lo up && exec \"\$$@\"' --")

.PHONY: setup java demo test test-cluster test-install notebooks lint

demo: .venv/installed-demo java
	$(BIN)/kaname demo --out runs/demo

test: setup
	$(BIN)/pytest

test-cluster: setup .seaweedfs/bin/weed
	PATH="$(CURDIR)/.seaweedfs/bin:$$PATH" $(ISOLATED) $(BIN)/pytest -m cluster

# The main job, from a wheel in a clean environment outside the checkout.
test-install: java
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && \
	$(UV) venv --quiet "$$directory/env" && $(UV) build --quiet --wheel --out-dir "$$directory" && \
	cd "$$directory" && ln -s "$(CURDIR)/.java" .java && \
	$(INSTALL) --python env "$$(echo kaname-*.whl)[demo]" && \
	env/bin/kaname doctor . && env/bin/kaname demo --out demo && \
	env/bin/kaname paraphrase demo/tatoeba.tsv --preset paper --set partitions=2 --out paper

notebooks: setup
	rm -rf notebooks/runs
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute notebooks/*.ipynb

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/installed-dev java

$(CURDIR)/.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

# The suffix is an extra of pyproject.toml.
.venv/installed-%: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --python .venv --editable '.[$*]'
	touch $@

java: .venv/installed-demo
	@$(BIN)/python -c 'from kaname_jobs.spark_start import find_java; find_java()' 2>/dev/null || \
	$(if $(CONDA),$(FROM_CONDA_FORGE) "$(CURDIR)/.java" 'openjdk=17',\
	{ echo 'Spark needs Java 17 or later. Install it with:'; \
	  if [ "$$(uname)" = Darwin ]; then echo '  brew install --cask temurin@17'; \
	  else echo '  sudo apt-get install openjdk-17-jre-headless'; fi; exit 1; })

.seaweedfs/bin/weed:
	$(if $(CONDA),,$(error The cluster tests take SeaweedFS from conda-forge. Install micromamba))
	$(FROM_CONDA_FORGE) "$(CURDIR)/.seaweedfs" seaweedfs
