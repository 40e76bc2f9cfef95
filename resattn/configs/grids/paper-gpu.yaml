# The paper's CIFAR-10 experiments at their full size, each run on one GPU. We have not run them.
# As in the paper, every variant takes the same steps; `equal_cost: true` would give each the same multiply-adds.
# Start the command once for each GPU, with --device gpu:N, to share the runs.
# For CIFAR-100, add --config paper-cifar100 and another --study.
config: paper-cifar10
validate_on: test  # as the paper reports; nothing is chosen by it
num_layers: 56

seeds: [1, 2, 3]
variants:
  residual-56: {}
  naive-56: {combine: naive}
  none-56: {masks: 0}
  residual-92: {num_layers: 92}
  naive-92: {num_layers: 92, combine: naive}
  none-92: {num_layers: 92, masks: 0}
  residual-128: {num_layers: 128}
  naive-128: {num_layers: 128, combine: naive}
  none-128: {num_layers: 128, masks: 0}
  residual-164: {num_layers: 164}
  naive-164: {num_layers: 164, combine: naive}
  none-164: {num_layers: 164, masks: 0}
  residual-236: {num_layers: 236}
  residual-452: {num_layers: 452}

  channel: {mask_activation: channel}
  spatial: {mask_activation: spatial}
  local: {mask_shape: local}

  # The paper compares the units on ImageNet. There, give --unit to attention56-imagenet.
  resnext: {unit: resnext}
  resnext-none: {unit: resnext, masks: 0}
  inception: {unit: inception}
  inception-none: {unit: inception, masks: 0}

  # Attention-92 against a ResNet-164, which has about as many parameters.
  noisy10: {label_noise: 0.1, num_layers: 92}
  noisy10-none: {label_noise: 0.1, num_layers: 164, masks: 0}
  noisy30: {label_noise: 0.3, num_layers: 92}
  noisy30-none: {label_noise: 0.3, num_layers: 164, masks: 0}
  noisy50: {label_noise: 0.5, num_layers: 92}
  noisy50-none: {label_noise: 0.5, num_layers: 164, masks: 0}
  noisy70: {label_noise: 0.7, num_layers: 92}
  noisy70-none: {label_noise: 0.7, num_layers: 164, masks: 0}
