"""`fit` and `audit`, which both start from the frozen features of a pretrained net. Start with fitter.py.

Imports `train_cifar`, `inference` and what lies below them.
"""
