"""Looking inside any Gluon net."""

from collections.abc import Iterator

from mxnet.gluon import Block, Parameter, nn

from resattn.net.graph.internals import children_of, is_batch_norm, own_parameters, parameters_by_path
from resattn.net.graph.nodes import trace_if_possible


def walk(net: Block) -> Iterator[Block]:
    yield net
    for child in children_of(net):
        yield from walk(child)


def named_parameters(net: Block) -> dict[str, Parameter]:
    """By the names of `save_parameters`, which follow the structure and not the order of construction."""
    first_names: dict[Parameter, str] = {}
    for name, parameter in parameters_by_path(net).items():
        first_names.setdefault(parameter, name)  # a shared parameter counts once
    return {name: parameter for parameter, name in first_names.items()}


def parameter_paths(net: Block) -> dict[str, str]:
    """From each parameter's name in the graph to its name in `named_parameters`."""
    return {parameter.name: path for path, parameter in named_parameters(net).items()}


def batch_norms(net: Block) -> list[Block]:
    return [block for block in dict.fromkeys(walk(net)) if is_batch_norm(block)]


def head_of(net: Block) -> list[Parameter]:
    """The parameters of a classifier's last weighted layer, and of whatever follows it."""
    if not (graph := trace_if_possible(net)):  # then the order of its blocks is all there is to go by
        layers = [block for block in walk(net) if isinstance(block, nn.Dense | nn.Conv2D)]
        return [parameter for layer in layers[-1:] for parameter in own_parameters(layer).values()]
    parameters = net.collect_params()
    names = (graph.nodes[number].name for number in graph.head().nodes)
    return [parameters[name] for name in names if name in parameters]


def count_trainable(net: Block) -> int:
    return sum(p.data().size for p in named_parameters(net).values() if p.grad_req != "null")
