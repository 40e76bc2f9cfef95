# Fine-tunes an ImageNet ResNet-18 on some hundred photos. Name the records with --data.
model: resnet18_v1b
pretrained: true
optimizer: adamw
lr: 1.5e-3
weight_decay: 0.01
no_wd: true
epochs: 8
size_schedule: [128, 128, 160, 160, 192]
val_period: 2
warmup_epochs: 1
batch_size: 16
crop_scale: [0.4, 1]
epsilon: 0.1
