"""`export --format mxnet`."""

import json
from pathlib import Path

import mxnet as mx

from resattn.base.outputs import write_output
from resattn.inference.export.graph import export_symbol, metadata
from resattn.inference.export.options import Exported
from resattn.inference.trained_model import TrainedModel
from resattn.net.graph.internals import set_attributes
from resattn.net.params import dump_arrays


def export_mxnet(model: TrainedModel, path: Path) -> Exported:
    """Files for `SymbolBlock.imports`. The symbol's output carries the class names as an attribute."""
    graph, arrays = export_symbol(model, model.build(mx.cpu()))
    set_attributes(graph, {f"__{name}__": json.dumps(value) for name, value in metadata(model).items()})
    statistics, paths = graph.list_auxiliary_states(), mxnet_paths(path)
    write_output("export", paths[0], graph.tojson().encode())
    write_output(
        "export",
        paths[1],
        dump_arrays({f"{'aux' if name in statistics else 'arg'}:{name}": a.asnumpy() for name, a in arrays.items()}),
    )
    return Exported(paths)


def mxnet_paths(path: Path) -> list[Path]:
    prefix = str(path).removesuffix(".onnx")
    return [Path(f"{prefix}-symbol.json"), Path(f"{prefix}-0000.params")]
