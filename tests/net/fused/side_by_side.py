"""A fused net beside the same net on MXNet's own operators."""

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from resattn.net.fused.rewrite import fuse, rewrite
from resattn.net.graph.nodes import trace
from resattn.net.graph.shapes import finish_by_running


class Beside(nn.HybridBlock):
    def __init__(self, branch, join):
        super().__init__()
        self.branch, self.join = branch, join

    def hybrid_forward(self, F, x):
        return self.join(F, self.branch(x), x)


def observe(net, network, x):
    """The output, the gradients, the running statistics and then a prediction, all from the same start."""
    parameters = list(net.collect_params().values())
    before = [parameter.data().asnumpy() for parameter in parameters]
    with mx.autograd.record():
        y = network(x)
    y.backward(mx.nd.array(np.random.default_rng(1).normal(size=y.shape)))
    seen = [
        y.asnumpy(),
        *((p.data() if p.grad_req == "null" else p.grad()).asnumpy() for p in parameters),
        network(x).asnumpy(),
    ]
    for parameter, values in zip(parameters, before, strict=True):
        parameter.set_data(mx.nd.array(values))
    return seen


def assert_same(net, shape, prepare=None, tolerance=2e-4):
    """Returns the rewritten net's operators."""
    mx.random.seed(0)
    x = mx.nd.random.normal(shape=shape) + 1
    net.initialize(mx.init.MSRAPrelu())
    finish_by_running(net, x)
    for parameter in net.collect_params(".*(gamma|beta|bias)").values():
        if parameter.grad_req != "null":
            parameter.set_data(mx.nd.random.uniform(0.5, 1.5, parameter.shape))
    if prepare:
        prepare(net)
    for ours, theirs in zip(observe(net, fuse(net), x), observe(net, net, x), strict=True):
        assert np.linalg.norm(ours - theirs) <= tolerance * max(np.linalg.norm(theirs), 1)
    return operators_of(net, shape)


def operators_of(net, shape, training=True):
    """Those that are left in the rewritten graph."""
    graph = rewrite(trace(net), shape, set(), training, bfloat16=False, backward=training)
    return {node.op for node in graph.nodes} - {"null", "BlockGrad"}  # neither computes anything
