"""A net from the user's own file: `--model mine.py:build`."""

from mxnet.gluon import HybridBlock

from resattn.base.errors import EngineError, NetError
from resattn.base.user_code.part import Part
from resattn.net.graph.further_outputs import LogitsOnly
from resattn.net.graph.nodes import trace
from resattn.net.graph.stored import require_storable


def build_from_file(part: Part, outputs: int) -> HybridBlock:
    try:
        with part.opened() as build:
            if not isinstance(net := build(outputs), HybridBlock):
                raise part.wrong_result(f"a {type(net).__name__}", "a Gluon HybridBlock")
            graph = trace(net)
    except EngineError as error:
        raise NetError(str(error)) from error
    require_storable(graph, f"{part.path}: the net")
    return LogitsOnly(net) if len(graph.outputs) > 1 else net
