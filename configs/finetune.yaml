# Fine-tunes an ImageNet ResNet-18 on some hundred photos. Name the records with --data.
model: resnet18_v1b
pretrained: true
batch_norm: frozen  # batches of 16 would only add noise to ImageNet's statistics
optimizer: adamw
lr: 6e-4
weight_decay: 0.01
no_wd: true
ema: 0.95
epochs: 9
warmup_epochs: 1
size_schedule: [160, 160, 160, 160, 192, 192]
val_period: 3
batch_size: 16
crop_scale: [0.25, 1]
epsilon: 0.1
