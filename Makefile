# Each target installs what it needs. docs/CONTRIBUTING.md describes them.
BIN := .venv/bin
CORE := $(wildcard csrc/*.c)
STRICT := -std=c11 -Wall -Wextra -Wshadow -Wconversion -Werror -Icsrc
INSTALLED := .venv/installed

.PHONY: test test-all test-quick lint fuzz packages demo bench bench-host lab-up lab-down system-packages

test: lint fuzz
	$(BIN)/pytest -m "not slow"

test-all: lint fuzz
	$(BIN)/pytest

test-quick: lint fuzz
	$(BIN)/pytest -m "not lab"

lint: $(INSTALLED) build/fit_bench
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
