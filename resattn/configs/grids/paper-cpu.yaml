# The paper's comparisons in miniature, for one CPU core. docs/attention.md has its conclusions.
# To scale it up, add --steps 5000, and perhaps --input-size 32. The other variants' lengths follow.
data: data/cifar10
validate_on: test  # as the paper reports; nothing is chosen by it
model: attention_small
width: 0.5
input_size: 12
shift: 0
batch_size: 64
steps: 780  # one epoch
optimizer: adam
lr: 0.006
schedule: one-cycle
cycle_rise: 0.15
val_period: 0
log_steps: 50
workers: 1
tensorboard: false

seeds: [1, 2, 3]
equal_cost: true
variants:
  residual: {}
  naive: {combine: naive}
  none: {masks: 0}
  residual-164: {num_layers: 164}
  naive-164: {num_layers: 164, combine: naive}
  none-164: {num_layers: 164, masks: 0}
  local: {mask_shape: local}
  noisy: {label_noise: 0.5}
  noisy-none: {label_noise: 0.5, masks: 0}
  channel: {mask_activation: channel}
  spatial: {mask_activation: spatial}
  inception: {unit: inception}
  inception-none: {unit: inception, masks: 0}
  resnext: {unit: resnext}
  resnext-none: {unit: resnext, masks: 0}
