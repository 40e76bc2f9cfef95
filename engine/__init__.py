"""Training: options, the loop, updates, the cluster, checkpoints and reports. `engine.library` is the public face."""
