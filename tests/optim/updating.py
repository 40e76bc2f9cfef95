"""A linear net, and steps on it."""

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.net.graph.blocks import named_parameters
from resattn.optim.updater import Updater


def _draw():
    random = np.random.default_rng(0)
    return {"weight": random.normal(size=(1, 3)), "bias": random.normal(size=1)}, random.normal(size=(5, 4, 3))


START, INPUTS = _draw()


def line(dtype="float32"):
    net = nn.Dense(1, in_units=3)
    net.initialize()
    for name, values in START.items():
        getattr(net, name).set_data(mx.nd.array(values))
    net.cast(dtype)
    return net


def flat(net):
    return np.concatenate([parameter.data().asnumpy().ravel() for parameter in named_parameters(net).values()])


def feed(net, updater, x):
    with mx.autograd.record():
        losses = net(mx.nd.array(x)).square()
    updater.backward(losses)


def step(updater, lr):
    updater.exchange()
    updater.apply(lr)


def trained(scaler=None, **options):
    net = line()
    updater = Updater(net, Settings(**options), Cluster(mx.cpu()), scaler)
    for x in INPUTS:
        for part in np.split(x, options.get("accumulate", 1)):
            feed(net, updater, part)
        step(updater, 0.1)
    return net, updater


NAG = {"momentum": 0.8, "weight_decay": 0.01}
