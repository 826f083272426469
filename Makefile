# Every target sets up what it needs in .venv and build/. README.md lists the main ones.
PYTHON ?= python3
FUZZ_SECONDS ?= 900
FUZZERS := framing example columns tensor index values image jpeg
BIN := $(CURDIR)/.venv/bin
# Only a small part of the frameworks is ever imported, so Python compiles and keeps just that.
PIP := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
SOURCES := pyproject.toml CMakeLists.txt $(shell find cpp src -type f -not -name '*.pyc')
CPP := $(shell find cpp tests/native -name '*.h' -o -name '*.cc')

.PHONY: demo test test-core lint format bench report kernels tsan fuzz fuzz-short test-arm $(FUZZERS:%=fuzz-%)

# TensorFlow logs while it loads, whatever its settings. So standard error is shown only on a failure.
QUIETLY = 2>build/demo.log || (cat build/demo.log >&2; false)
demo: .venv/fastrec .venv/tensorflow
	@$(BIN)/python examples/demo.py $(QUIETLY)
	@$(BIN)/fastrec bench --quick -w image -w tabular --only numpy --only tf.data --only TFRecordReader \
		$(QUIETLY)

test: .venv/fastrec .venv/dev kernels
	$(BIN)/python -m pytest -n 2 --dist loadfile

# What needs no framework, for the inner loop.
test-core: .venv/fastrec .venv/core
	$(BIN)/python -m pytest -n 2 --dist loadfile tests/core

# The tests on the oldest versions that pyproject.toml allows. Each framework has an environment of
# its own, with the numpy that pip picks for it: not all of them run on the oldest one. `-k` leaves out
# the tests that need another framework.
FLOORS ?= build/floors
FLOOR_SETS := core tf torch jax ray
.PHONY: test-floors $(FLOOR_SETS:%=floors-%)
test-floors: $(FLOOR_SETS:%=floors-%)

floors-core: EXTRAS = remote,s3,gcs,hf
# Without a pair that agrees, pip tries hundreds of boto3 releases.
floors-core: BESIDE = -c $(FLOORS)/numpy.txt 'moto[server]' aiobotocore==2.21.1 boto3==1.37.1 pillow
floors-core: TESTS = tests/core $(addprefix tests/adapters/test_,remote.py stores.py clouds.py)
floors-tf: TESTS = tests/tf -k 'not snappy_block'
floors-torch: BESIDE = $(shell grep ^torchdata requirements-dev.txt)
floors-torch: TESTS = tests/pytorch
floors-jax: BESIDE = jaxlib==$(shell sed -n 's/^jax==//p' $(FLOORS)/pins.txt)
floors-jax: TESTS = tests/adapters/test_jax.py
floors-ray: TESTS = tests/adapters/test_ray.py -k 'not grain'
$(FLOOR_SETS:%=floors-%): floors-%: $(FLOORS)/%/fastrec
	$(FLOORS)/$*/bin/python -m pytest $(TESTS)

$(FLOOR_SETS:%=$(FLOORS)/%/fastrec): $(FLOORS)/%/fastrec: build/wheel $(FLOORS)/pins.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --force-reinstall --no-deps $</*.whl
	$(@D)/bin/pip install --quiet -c $(FLOORS)/pins.txt "$$(echo $</*.whl)[$(or $(EXTRAS),$*)]" \
		$(BESIDE) crc32c hypothesis ml_dtypes pytest pytest-timeout
	touch $@

build/wheel: $(SOURCES) | .venv/pyvenv.cfg
	rm -rf $@
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $@ . || (rm -rf $@; false)

# "ray[data]>=2.48" becomes ray==2.48.
$(FLOORS)/pins.txt: pyproject.toml
	mkdir -p $(@D)
	sed -n '/^dependencies/,/^\[project.scripts/p' $< | grep -oE '"[^">]+>=[0-9.]+' | \
		sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/all.txt
	grep ^numpy== $(@D)/all.txt > $(@D)/numpy.txt
	grep -v ^numpy== $(@D)/all.txt > $@

lint: .venv/fastrec .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(CPP)

format: .venv/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	@$(BIN)/clang-format -i $(CPP)

bench: .venv/fastrec .venv/tensorflow
	$(BIN)/fastrec bench

# Rewrites the tables of docs/benchmarks.md, and the README's chart.
report: .venv/fastrec .venv/dev
	$(BIN)/python bench/report.py

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/fastrec: build/wheel
	$(PIP) --force-reinstall --no-deps $</*.whl
	$(PIP) $</*.whl
	touch $@

.venv/tensorflow: | .venv/pyvenv.cfg
	$(PIP) $(shell grep ^tensorflow== requirements-dev.txt)
	touch $@

.venv/core: | .venv/pyvenv.cfg
	$(PIP) crc32c hypothesis pytest pytest-timeout pytest-xdist fsspec ml_dtypes pillow
	touch $@

.venv/dev: requirements-dev.txt | .venv/pyvenv.cfg
	$(PIP) -r requirements-dev.txt
	touch $@ .venv/tensorflow

# $(call native,FOLDER,CMAKE OPTIONS,TARGETS) builds parts of tests/native.
native = $(BIN)/cmake -S . -B build/$(1) -G Ninja -DCMAKE_MAKE_PROGRAM=$(BIN)/ninja \
	--log-level=WARNING -DFASTREC_NATIVE_TESTS=ON $(CMAKE_ARGS) $(2) && \
	MAKEFLAGS= $(BIN)/ninja --quiet -C build/$(1) $(3)
CLANG := -DCMAKE_CXX_COMPILER=clang++
SANITIZE := -O1 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all

kernels: .venv/dev
	$(call native,plain,-DCMAKE_CXX_FLAGS=-O2,test_kernels test_resize test_jpeg_kernels test_columnwise)
	build/plain/tests/native/test_kernels
	build/plain/tests/native/test_resize
	build/plain/tests/native/test_jpeg_kernels
	build/plain/tests/native/test_columnwise

# Needs Clang and its runtime libraries, as the fuzzers do.
tsan: .venv/dev
	$(call native,tsan,$(CLANG) -DCMAKE_CXX_FLAGS="-O1 -g -fsanitize=thread",test_pipeline test_plans)
	TSAN_OPTIONS=halt_on_error=1 build/tsan/tests/native/test_pipeline
	TSAN_OPTIONS=halt_on_error=1 build/tsan/tests/native/test_plans

build/fuzz/corpus: .venv/fastrec .venv/dev $(CPP) tests/native/seeds.py
	$(call native,fuzz,$(CLANG) -DFASTREC_FUZZERS=ON -DCMAKE_CXX_FLAGS="$(SANITIZE)",test_kernels test_resize test_jpeg_kernels test_jpeg $(FUZZERS:%=fuzz_%))
	$(BIN)/python tests/native/seeds.py $@
	touch $@

FUZZ_BYTES = 1024
JPEG_FILES = 20000
FUZZ_LIMIT = -max_total_time=$(FUZZ_SECONDS)
fuzz: fuzz-kernels $(FUZZERS:%=fuzz-%)
fuzz-short: FUZZ_LIMIT = -seed=1 -runs=10000
fuzz-short: JPEG_FILES = 800
fuzz-short: fuzz
fuzz-values: FUZZ_BYTES = 6000 # Enough for a string of two chunks.
fuzz-jpeg: FUZZ_BYTES = 6000 # Enough for every lane.
$(FUZZERS:%=fuzz-%): fuzz-%: build/fuzz/corpus
	build/fuzz/tests/native/fuzz_$* $(FUZZ_LIMIT) -max_len=$(FUZZ_BYTES) -timeout=20 -verbosity=0 -print_funcs=0 \
		-print_final_stats=1 -artifact_prefix=build/fuzz/ $</$*

# The comparison of the kernels again, under the fuzzers' sanitizers.
.PHONY: fuzz-kernels
fuzz-kernels: build/fuzz/corpus
	build/fuzz/tests/native/test_kernels
	build/fuzz/tests/native/test_resize
	build/fuzz/tests/native/test_jpeg_kernels
	build/fuzz/tests/native/test_jpeg $(JPEG_FILES)

# Needs Debian's g++-aarch64-linux-gnu and qemu-user, or the like.
ARM := -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS=-O2 -DCMAKE_EXE_LINKER_FLAGS=-static
test-arm: .venv/dev
	$(call native,arm,$(ARM) -DFASTREC_IMAGES=OFF -DCMAKE_DISABLE_FIND_PACKAGE_ZLIB=ON,test_kernels test_resize test_jpeg_kernels test_pipeline)
	qemu-aarch64 build/arm/tests/native/test_kernels
	qemu-aarch64 build/arm/tests/native/test_resize
	qemu-aarch64 build/arm/tests/native/test_jpeg_kernels
	qemu-aarch64 build/arm/tests/native/test_pipeline 50
