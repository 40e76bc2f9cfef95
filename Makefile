# make run [DATA=cifar10] [SOURCE=path] [ARGS='--epochs 3']    set up, pack and train
# make test | test-slow | test-seeds [SEEDS='4 5'] | test-cluster | rehearse [ARGS='-k name']
# make lint | bench [ONLY='trainer reading']
DATA ?= digits
SOURCE ?= $(DATA)
SEEDS ?= 1 2 3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

# The published recipe where there are GPUs; on a CPU, one that ends within a coffee break.
GPUS = $(shell $(BIN)/python -c 'from resattn.launch.stack import visible_gpus; print(len(visible_gpus()))')
RECIPE_digits = --config digits
RECIPE_cifar10 = $(if $(filter 0,$(GPUS)),--config cifar10-fast,--config attention56-cifar10 --base-batch 1024)
RECIPE_cifar100 = $(if $(filter 0,$(GPUS)),--config cifar100-fast,--config attention56-cifar100 --base-batch 1024)

.PHONY: run setup setup-gpu test test-slow test-seeds test-cluster rehearse lint bench

run: setup
	@test -f 'data/$(DATA)_train.idx' || $(BIN)/python tools/im2rec.py 'data/$(DATA)' '$(SOURCE)'
	$(BIN)/bpslaunch python train_cifar.py $(or $(RECIPE_$(DATA)),--mix-up 1) --data 'data/$(DATA)' $(ARGS)

setup:
	@sh launch/setup.sh

# The GPU stack for the rehearsal, on any machine: 6 GB.
setup-gpu:
	@RESATTN_GPU=1 sh launch/setup.sh .venv-gpu

test: setup
	$(BIN)/pytest -n 2 $(ARGS)

test-slow: setup
	$(BIN)/pytest -n 2 -m slow $(ARGS)

# A test that fails here passes by luck elsewhere.
test-seeds: setup
	for seed in $(SEEDS); do for lanes in 8 all; do \
		tests/seeds/reseed $$seed $$lanes pytest -n 2 -m 'learns and not slow' $(ARGS) || exit; \
	done; done

test-cluster: setup
	$(BIN)/pytest -m cluster $(ARGS)

rehearse: setup-gpu
	tests/rehearsal/rehearse 2 pytest -n 2 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run -Werror $(wildcard $(foreach folder,net/fused/kernels tests/rehearsal tests/rehearsal/cuda,$(folder)/*.cc $(folder)/*.h))

bench: setup
	$(BIN)/python -m benchmarks $(ONLY)
