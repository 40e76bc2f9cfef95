"""A net for `--model` that learns colours from any seed. Without BatchNorm, no image's output depends on its batch."""

from mxnet.gluon import nn


def build(outputs):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3, activation="relu"), nn.GlobalAvgPool2D(), nn.Dense(outputs))
    return net
