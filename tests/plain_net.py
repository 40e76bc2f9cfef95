"""Nets for `--model` that behave alike from any seed."""

from mxnet.gluon import nn


def build(outputs):
    """Without BatchNorm, no image's output depends on its batch."""
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3, activation="relu"), nn.GlobalAvgPool2D(), nn.Dense(outputs))
    return net


def smooth(outputs):
    """Without ReLU and max-pooling, where a rounding can send a gradient another way."""
    net = nn.HybridSequential()
    for _ in range(2):
        net.add(nn.Conv2D(16, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.GELU())
    net.add(nn.GlobalAvgPool2D(), nn.Dense(outputs))
    return net
