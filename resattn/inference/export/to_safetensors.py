"""`export --format safetensors`: bare weights under the names of timm or transformers."""

from pathlib import Path

import mxnet as mx
from safetensors.numpy import save

from resattn.base.errors import EngineError
from resattn.base.outputs import mark, write_output
from resattn.inference.export.graph import metadata, metadata_as_text, plain_transform
from resattn.inference.export.options import Exported
from resattn.inference.trained_model import TrainedModel
from resattn.net.graph.blocks import named_parameters
from resattn.net.weights.pretrained import under_their_names


def export_safetensors(model: TrainedModel, path: Path) -> Exported:
    """The bare weights, so here the view's normalisation and the objective's activation are the reader's job."""
    if model.spec.architecture.options.get("add_masks"):
        raise EngineError(f"{path}: timm's net has no place for the masks of --add-masks; export ONNX instead")
    if model.spec.architecture.has_attention_head:
        raise EngineError(
            f"{path}: timm's net has no place for the attention head; export ONNX, or fit with --head linear"
        )
    ours = {name: parameter.data().asnumpy() for name, parameter in named_parameters(model.build(mx.cpu())).items()}
    entries = metadata(model) | {
        "input": "Float32 [images, 3, height, width] from 0 to 255, resized, cropped and normalised as `view` says.",
        "view": plain_transform(model.spec.transform),
    }
    name = model.spec.architecture.model
    write_output(
        "export",
        path,
        save(under_their_names(name, ours), {"format": "pt", "producer": mark("export"), **metadata_as_text(entries)}),
    )
    return Exported([path])
