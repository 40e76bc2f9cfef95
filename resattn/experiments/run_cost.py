"""What a run computes, counted from its net's graph. Unlike its time, this is the same on any machine."""

from collections.abc import Sequence

import mxnet as mx

from resattn.model.spec import ModelSpec
from resattn.net.graph.cost import Cost, cost_of


def mean_cost(spec: ModelSpec, size_schedule: Sequence[int], epochs: float) -> Cost:
    """Of one image's forward pass, over a run of so many epochs whose first ones may see other sizes."""
    architecture, size = spec.architecture, spec.transform.size
    net = architecture.build(size, mx.cpu()) if architecture.graph else architecture.construct()
    full_size = cost_of(net, size)
    macs = float(full_size.macs)
    for side in set(size_schedule) if epochs else ():
        fraction = sum(min(max(epochs - at, 0), 1) for at, each in enumerate(size_schedule) if each == side) / epochs
        height, width = (round(old * side / min(size)) for old in size)
        macs += fraction * (cost_of(net, (height, width)).macs - full_size.macs)
    return Cost(full_size.parameters, round(macs))
