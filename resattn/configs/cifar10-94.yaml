# CIFAR-10 on one CPU core in about an hour: cifar10-fast with a wider net, and a little more augmentation.
# docs/performance.md has its accuracy and cost.
data: data/cifar10
model: attention_mini
width: 2.5
residual_stages: 3
whiten: true
identity_init: true
output_scale: 0.07
mean: auto
std: auto

epochs: 18
size_schedule: [16, 16, 16, 16, 16]
batch_size: 500
shift: 3
shift_fill: edge
alternate_mirror: true
color_jitter: 0.15
epsilon: 0.18

optimizer: muon
muon_lr: 0.1
lr: 1.2
momentum: 0.85
bias_lr_scale: 30
weight_decay: 2e-5
schedule: linear
warmup_epochs: 0

val_period: 0
tta: true
workers: 1
