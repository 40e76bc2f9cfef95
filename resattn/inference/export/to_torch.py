"""`export --format torch`: an attention net as model.py, with its config, its weights and a train.py of its recipe."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from typing import Any

import mxnet as mx
import numpy as np

from resattn.base.errors import EngineError
from resattn.base.user_code.part import SCRIPT
from resattn.config.option import options_of
from resattn.config.parsing import to_dict
from resattn.config.train_config import Config
from resattn.inference.export.folders import ExportedFolder, config_file, rgb_weights, weights_file
from resattn.inference.trained_model import TrainedModel
from resattn.model.exported_folder import CONFIG, SAFETENSORS, TORCH_MODELS
from resattn.net.architecture import Architecture
from resattn.net.registry import OPTIONS

_MODEL, _TRAINER = "model.py", "train.py"
_TORCH_ROLES = {"gamma": "weight", "beta": "bias"}
# The options that train.py follows, beside those of the net.
_RECIPE = """data epochs batch_size seed lr base_batch warmup_epochs min_lr momentum weight_decay no_wd
    shift mirror mix_up alpha mix_share epsilon mean std""".split()
# These say how and where our stack runs, and are no part of a recipe.
_MACHINERY = """device log_dir save_dir resume tensorboard profile cuda_graphs workers fused bfloat16 float16
    log_period log_steps save_period save_steps keep_last""".split()
# What train.py does where our default is `auto`.
_IMPLIED = {
    "task": "classification",
    "form": "cifar",
    "loss": "cross-entropy",
    "metrics": ("accuracy",),
    "monitor": "accuracy",
    "interpolation": "bicubic",
}


def torch_folder(model: TrainedModel) -> ExportedFolder:
    """The head stays as it was trained, so that training can go on with the same loss."""
    architecture, transform = model.spec.architecture, model.spec.transform
    config = replace(model.spec, transform=transform.in_rgb()).to_plain()
    config["architecture"] = _arguments_of_build(architecture) | {"outputs": architecture.outputs}
    resolved = {"task": model.objective.form.task, "form": "imagenet" if architecture.photo else "cifar"}
    options = to_dict(Config()) | model.info["options"] | resolved
    weights = {SAFETENSORS: weights_file(_with_torch_names(rgb_weights(model.build(mx.cpu()), transform)))}
    if lacking := _lacking(options, model.info.get(SCRIPT)):
        files = {_MODEL: _source(_MODEL), CONFIG: config_file("torch", config), **weights}
        return ExportedFolder(files, outdated=(_TRAINER,), note=f"no {_TRAINER}, which would lack this run's {lacking}")
    return ExportedFolder(_with_trainer(config, options) | weights, note=_note_on_splits(options))


def recipe_folder(name: str, config: Config, script: str | None) -> ExportedFolder:
    """Without weights. train.py takes the classes and the size from its data. `script` is as for `_lacking`."""
    arguments = _arguments_of_build(Architecture(config.model, 0, options=config.net_options))
    if lacking := _lacking(to_dict(config), script):
        raise EngineError(f"{name}: the exported {_TRAINER} lacks {lacking}; export a config without these")
    return ExportedFolder(
        _with_trainer({"architecture": arguments}, to_dict(config)), note=_note_on_splits(to_dict(config))
    )


def _with_trainer(config: dict[str, Any], options: Mapping[str, Any]) -> dict[str, bytes]:
    config = config | {"recipe": {name: options[name] for name in _RECIPE}}
    return {_MODEL: _source(_MODEL), _TRAINER: _source(_TRAINER), CONFIG: config_file("torch", config)}


def _note_on_splits(options: Mapping[str, Any]) -> str:
    """A grid holds images out to choose a recipe. That is no part of the recipe, so train.py is still written."""
    if (choice := options["validate_on"]) == "auto":
        return ""
    return f"{_TRAINER} trains on all training images and validates on val or else test, unlike --validate-on {choice}"


def _lacking(options: Mapping[str, Any], script: str | None) -> str:
    """What train.py would not follow of this recipe: its flags, and the edited script that trained it, if any."""
    followed = {*_RECIPE, *_MACHINERY, "model", "validate_on", *OPTIONS} - {"whiten"}  # whitening is fitted to the data
    lacking = [f"edits in {script}"] if script else []
    for name, option in options_of(Config).items():
        value = tuple(options[name]) if isinstance(options.get(name), list) else options.get(name, option.default)
        if name not in followed and value not in (option.default, _IMPLIED.get(name)):
            lacking.append(f"{option.flag} {option.show(value)}")
    if not (options["epochs"] or options["steps"]):
        lacking.append("--epochs 0")
    return ", ".join(lacking)


def _arguments_of_build(architecture: Architecture) -> dict[str, Any]:
    if architecture.has_attention_head:
        raise EngineError(f"the exported {_MODEL} has no attention head; export ONNX, or train with --head linear")
    if architecture.model not in TORCH_MODELS:
        other = "timm" if architecture.entry.published else "onnx"
        name = f"your own net, {architecture.model}" if architecture.entry.from_file else architecture.name
        raise EngineError(f"--format torch is for the attention nets, and this is {name}; try --format {other}")
    names = (name for name in architecture.entry.options if name != "head")
    options = {name: OPTIONS[name].default for name in names} | architecture.options
    return {"model": architecture.model, "photo": architecture.photo, **options}


def _source(name: str) -> bytes:
    return resources.files("resattn.inference.export.pytorch").joinpath(name).read_bytes()


def _with_torch_names(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, array in arrays.items():
        layer, _, role = name.rpartition(".")
        renamed[f"{layer}.{_TORCH_ROLES.get(role, role)}"] = array
        if role == "running_mean":
            renamed[f"{layer}.num_batches_tracked"] = np.array(0)
    return renamed
