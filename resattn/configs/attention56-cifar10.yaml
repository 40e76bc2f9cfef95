# The published Attention-56 recipe, for 8 GPUs. It aims at the 96.50% (one run, its best epoch) of
# github.com/haoxintong/ResidualAttentionNetwork-Gluon. We have run it only in PyTorch, from its export.
# For another number of GPUs, add --base-batch 1024.
data: data/cifar10
num_layers: 56
batch_size: 128
epochs: 200
warmup_epochs: 10
mix_up: true
alpha: 1
epsilon: 0
lr: 0.2
weight_decay: 8e-4
