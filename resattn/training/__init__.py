"""The parts that train_cifar.py connects: data, batches, mix-up, the net, its initial weights and the loss.

Imports `loop` and what lies below it.
"""
