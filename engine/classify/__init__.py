"""Training a classifier on records: the task that `train_cifar.py` hands to the loop."""
