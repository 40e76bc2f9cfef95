# CIFAR-10 in a coffee break on one CPU core; `python -m benchmarks fast` measures its accuracy and cost.
# The ideas are those of Keller Jordan's airbench (arXiv 2404.00498) and his Muon optimizer.
data: data/cifar10
model: attention_mini
residual_stages: 3
whiten: true
identity_init: true
output_scale: 0.111
mean: auto
std: auto

epochs: 16
size_schedule: [16, 16, 16, 16, 16]
batch_size: 500
shift: 2
shift_fill: edge
alternate_mirror: true
epsilon: 0.18

optimizer: muon
muon_lr: 0.16
lr: 1.2
momentum: 0.85
bias_lr_scale: 30
weight_decay: 2e-5
schedule: linear
warmup_epochs: 0

val_period: 4
workers: 1
