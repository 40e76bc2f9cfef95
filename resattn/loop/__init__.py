"""The training loop, with its checkpoints and logs. Imports `optim` and `model`, and knows nothing of images."""
