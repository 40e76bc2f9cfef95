"""`export --format timm`: a folder for `timm.create_model("local-dir:FOLDER", pretrained=True)`."""

import math
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock
from scipy.special import expit, softmax

from resattn.base.errors import EngineError
from resattn.inference.export.folders import (
    ExportedFolder,
    config_file,
    first_convolution,
    rgb_weights,
    weights_file,
)
from resattn.inference.trained_model import TrainedModel
from resattn.model.exported_folder import CONFIG, SAFETENSORS, TORCH_MODELS
from resattn.model.spec import ModelSpec
from resattn.net.architecture import Architecture
from resattn.net.graph.blocks import head_of, parameter_paths
from resattn.net.weights.pretrained import under_their_names
from resattn.objectives.objective import Objective

# Pieces of our names and of timm's, replaced in turn.
_VIT_NAMES = (
    ("embeddings.cls_token", "cls_token"),
    ("embeddings.positions", "pos_embed"),
    ("embeddings.patches", "patch_embed.proj"),
    ("layers.", "blocks."),
    (".query", ".attn.qkv"),
    (".merge", ".attn.proj"),
    ("layernorm", "norm"),
    ("classifier", "head"),
    (".gamma", ".weight"),
    (".beta", ".bias"),
)


def timm_folder(model: TrainedModel) -> ExportedFolder:
    spec, objective = model.spec, model.objective
    name = _timm_architecture(spec.architecture)
    net = model.build(mx.cpu())
    arrays = rgb_weights(net, spec.transform)
    head = parameter_paths(net)[head_of(net)[0].name].rpartition(".")[0]
    _fold_outputs(arrays, head, objective)
    config: dict[str, Any] = {
        "architecture": name,
        "num_classes": objective.outputs,
        "num_features": arrays[f"{head}.weight"].shape[1],
        "label_names": objective.names if objective.outputs == len(objective.names) else ["rank"],
    }
    if is_vit := name.startswith("vit_"):
        arrays, head = _vit_weights(net, arrays, spec.transform.size), "head"
        config["model_args"] = {"img_size": spec.transform.size}
    else:
        arrays = under_their_names(spec.architecture.model, arrays)
    config["pretrained_cfg"] = _preprocessing(spec) | {
        "fixed_input_size": is_vit,
        "num_classes": objective.outputs,
        "first_conv": first_convolution(arrays).removesuffix(".weight"),
        "classifier": head,
    }
    # timm has no place for these.
    config["resattn"] = {"task": objective.form.task, "classes": objective.names}
    if thresholds := objective.to_plain().get("thresholds"):
        config["resattn"]["thresholds"] = thresholds
    return ExportedFolder({CONFIG: config_file("timm", config), SAFETENSORS: weights_file(arrays)})


def _timm_architecture(architecture: Architecture) -> str:
    if architecture.model in TORCH_MODELS:
        raise EngineError(f"timm has no {architecture.name}; use --format torch")
    if not (published := architecture.entry.published):
        raise EngineError(f"timm has no net that takes the weights of {architecture.name}; export ONNX instead")
    if architecture.options.get("add_masks"):
        raise EngineError("timm's net has no place for the masks of --add-masks; export ONNX instead")
    if architecture.has_attention_head:
        raise EngineError("timm's net has no place for the attention head; export ONNX, or fit with --head linear")
    if published.config.get("model_type") == "dinov2":
        raise EngineError(
            f"timm's DINOv2 has no head that reads both the class token and the mean patch, as {architecture.name}'s "
            "does; use --format safetensors, for transformers"
        )
    return published.config.get("architecture", architecture.model)


def _fold_outputs(arrays: dict[str, np.ndarray], head: str, objective: Objective) -> None:
    """The head then gives logits that are divided by the temperature, or a regression's values in their own units."""
    scale = np.reshape(objective.unit / objective.temperature, -1)
    logits = np.random.default_rng(0).normal(size=(4, objective.outputs))
    folded, predicted = logits * scale + objective.offset, objective.predict(logits)
    if not any(np.allclose(each, predicted) for each in (folded, expit(folded), softmax(folded, axis=1))):
        raise EngineError(f"timm's net has no place for the activation of {objective.name}; export ONNX instead")
    arrays[f"{head}.weight"] = (arrays[f"{head}.weight"] * scale[:, None]).astype(np.float32)
    arrays[f"{head}.bias"] = (arrays[f"{head}.bias"] * scale + objective.offset).astype(np.float32)


def _preprocessing(spec: ModelSpec) -> dict[str, Any]:
    transform = spec.transform.in_rgb()
    side, crop_pct = min(transform.size), transform.crop_ratio
    if math.floor(side / crop_pct) != (resized := round(side / crop_pct)):  # timm rounds down, and we to the nearest
        crop_pct = side / (resized + 0.01)
    # Of a square that packing cut from the centre, every crop mode gives the same.
    is_centre = spec.storage.center_crop and transform.size[0] == transform.size[1]
    return {
        "input_size": [3, *transform.size],
        "interpolation": transform.interpolation,
        "crop_pct": crop_pct,
        "crop_mode": "center" if is_centre else transform.crop_mode,
        "mean": [value / 255 for value in transform.mean],
        "std": [value / 255 for value in transform.std],
    }


def _vit_weights(net: HybridBlock, arrays: dict[str, np.ndarray], size: tuple[int, int]) -> dict[str, np.ndarray]:
    """timm has one layer for query, key and value, and position embeddings that are resized to the input already."""
    # A black image's patch tokens are their positions plus the convolution's bias.
    patches = net.embeddings(mx.nd.zeros((1, 3, *size))).asnumpy()[:, 1:] - arrays["embeddings.patches.bias"]
    arrays = arrays | {"embeddings.positions": np.concatenate([arrays["embeddings.positions"][:, :1], patches], axis=1)}
    renamed = {}
    for name, array in arrays.items():
        if ".key." in name or ".value." in name:
            continue
        if ".query." in name:
            array = np.concatenate([arrays[name.replace("query", part)] for part in ("query", "key", "value")])
        for ours, theirs in _VIT_NAMES:
            name = name.replace(ours, theirs)
        renamed[name] = array
    return renamed
