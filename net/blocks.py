"""Looking inside any Gluon net."""

from collections.abc import Iterator

from mxnet.gluon import Block, Parameter, nn


def walk(net: Block) -> Iterator[Block]:
    yield net
    for child in net._children.values():
        yield from walk(child)


def named_parameters(net: Block) -> dict[str, Parameter]:
    """By the names of `save_parameters`, which follow the structure and not the order of construction."""
    first_names: dict[Parameter, str] = {}
    for name, parameter in net._collect_params_with_prefix().items():
        first_names.setdefault(parameter, name)  # a shared parameter counts once
    return {name: parameter for parameter, name in first_names.items()}


def batch_norms(net: Block) -> list[Block]:
    return [block for block in dict.fromkeys(walk(net)) if isinstance(block, nn.basic_layers._BatchNorm)]


def head_of(net: Block) -> list[Parameter]:
    """The parameters of a classifier's last layer."""
    layers = [block for block in walk(net) if isinstance(block, nn.Dense | nn.Conv2D)]
    return list(layers[-1]._reg_params.values())


def count_trainable(net: Block) -> int:
    return sum(p.data().size for p in named_parameters(net).values() if p.grad_req != "null")
