# 94% on CIFAR-10 with test-time augmentation, on one CPU core: cifar10-fast with a wider net and colour jitter.
# Its settings were chosen on held-out training images. docs/performance.md has its accuracy and cost.
data: data/cifar10
model: attention_mini
width: 2
residual_stages: 3
whiten: true
identity_init: true
output_scale: 0.08
mean: auto
std: auto
bfloat16: auto

epochs: 19
size_schedule: [16, 16, 16, 16, 16, 16, 16, 16]
batch_size: 500
shift: 2
shift_fill: edge
alternate_mirror: true
color_jitter: 0.1
epsilon: 0.18

optimizer: muon
muon_lr: 0.12
lr: 1.2
momentum: 0.85
bias_lr_scale: 30
weight_decay: 2e-5
schedule: linear
warmup_epochs: 0

val_period: 0
tta: true
workers: 1
