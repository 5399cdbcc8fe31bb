# Each target installs what it needs. docs/CONTRIBUTING.md describes them.
BIN := .venv/bin
CORE := $(wildcard csrc/*.c)
STRICT := -std=c11 -Wall -Wextra -Wshadow -Wconversion -Werror -Icsrc
INSTALLED := .venv/installed

# The parts of test-all beyond make test. Each takes less than an hour. One with no PART_ line is
# the slow tests of the guest of its name.
PARTS := host python3.10 lived-in two-node tools fresh gpus debian12 ten-node linux5.10 linux7.3 real-time arm64 cluster \
	packages purge soak docker
PART_host := -m "slow and not lab"
PART_lived-in := -m slow -k "lived-in and not test_packages"
PART_two-node := -m slow -k "two-node and not test_soak and not test_packages"
PART_packages := tests/lab/test_packages.py -k "not lived-in"
PART_purge := tests/lab/test_packages.py -k lived-in
PART_soak := tests/lab/test_soak.py -rP

SHELL := bash
.SHELLFLAGS := -o pipefail -c

.PHONY: test test-all test-quick test-sim test-main-guest test-the-rest lint fuzz packages demo \
	bench bench-host lab-image lab-up lab-down system-packages

# An emulated guest keeps one core busy, so two run side by side. Their image is built
# while pip works.
test: | system-packages
	@$(MAKE) --no-print-directory --jobs 2 test-main-guest test-the-rest

lab-image:
	python3 -m tests.lab.image trixie 2>&1 | sed -u 's/^/image: /'

test-main-guest: lab-image $(INSTALLED)
	$(BIN)/pytest -m "not slow" -k lived-in 2>&1 | sed -u 's/^/lived-in: /'

test-the-rest: $(INSTALLED)
	@$(MAKE) --no-print-directory --jobs 1 test-quick WORKERS=0
	$(BIN)/pytest -m "lab and not slow" -k "not lived-in"

test-quick: lint fuzz test-sim
	$(BIN)/pytest -m "not lab and not slow" --ignore tests/sim

# Under xdist, the tests marked no_cover are quick only in a run of their own.
SIM = $(BIN)/pytest --numprocesses $(or $(WORKERS),auto) --dist worksteal tests/sim
test-sim: $(INSTALLED)
	$(SIM) --cov -m "not slow and not no_cover"
	$(SIM) -m "not slow and no_cover"

test-all: test
	@$(MAKE) --no-print-directory --jobs 1 $(PARTS:%=test-part-%)

test-part-%: $(INSTALLED)
	$(BIN)/pytest $(or $(PART_$*),-m slow -k $*)

test-part-python3.10: | system-packages
	test -x build/python3.10/bin/python || micromamba create -qy -p build/python3.10 -c conda-forge python=3.10 pip
	build/python3.10/bin/python -m pip install --quiet --editable '.[dev]'
	build/python3.10/bin/python -m pytest -m "not lab and not slow" --ignore tests/openstack

lint: $(INSTALLED) build/fit_bench
	$(BIN)/python csrc/build_probes.py build/probes.bpf x86_64 -Werror -Wextra -Wno-unused-parameter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: build/fuzz build/fuzz-aarch64
	build/fuzz $(or $(SEED),1) $(or $(ROUNDS),10000)
	qemu-aarch64 build/fuzz-aarch64 $(or $(SEED),1) $(or $(ROUNDS),3000)

packages: | system-packages
	$(if $(filter 0,$(shell id -u)),,sudo -E) packaging/build

demo: $(INSTALLED)
	@$(BIN)/python -m tests.lab demo

bench: bench-host
	$(BIN)/python -m benchmarks.in_lab

bench-host: $(INSTALLED) build/fit_bench
	$(BIN)/pip install --quiet scipy
	$(BIN)/python -m benchmarks.on_host
	$(BIN)/python -m benchmarks.against_nova

lab-up lab-down: lab-%: $(INSTALLED)
	@$(BIN)/python -m tests.lab $* --shape $(or $(SHAPE),two-node)

system-packages:
	@tests/install-packages

$(INSTALLED): pyproject.toml setup.py $(wildcard csrc/*) | system-packages
	@echo "== Installing numapin and its tools into .venv"
	test -x $(BIN)/pip || python3 -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	@touch $@

build/fuzz: tests/c/fuzz.c $(wildcard csrc/*.[ch]) | system-packages
	@mkdir -p build
	$(CC) $(STRICT) -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -o $@ $< $(CORE)

build/fuzz-aarch64: tests/c/fuzz.c $(wildcard csrc/*.[ch]) | system-packages
	@mkdir -p build
	aarch64-linux-gnu-gcc $(STRICT) -O2 -static -fsanitize=undefined \
	    -fsanitize-undefined-trap-on-error -o $@ $< $(CORE)

build/fit_bench: $(wildcard benchmarks/*.[ch] csrc/*.[ch]) | system-packages
	@mkdir -p build
	$(CC) $(STRICT) -O3 -march=native -c -o build/baselines.o benchmarks/baselines.c
	$(CC) $(STRICT) -O2 -o $@ benchmarks/fit.c build/baselines.o $(CORE)
