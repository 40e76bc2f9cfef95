"""Reading back the folders of `export --format torch` and `timm`. Only their data is read: model.py is never run."""

import json
import re
from pathlib import Path

import numpy as np

from resattn.base.checkpoint_files import IMAGES, INFO, WEIGHTS
from resattn.base.errors import EngineError, NetError
from resattn.base.outputs import is_output, mark
from resattn.data.splits.seen import SeenImages
from resattn.model.checkpoint import STORE, Checkpoint, find_checkpoint, peek_json, read_checkpoint
from resattn.model.held_out import images_file
from resattn.model.spec import ModelSpec
from resattn.net.params import dump_arrays
from resattn.net.weights.pretrained import read_safetensors

CONFIG, SAFETENSORS = "config.json", "model.safetensors"
TORCH_MODELS = ("attention", "attention_small", "attention_mini", "attention_pointer")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # DistributedDataParallel's prefix, and torch.compile's


def read_source(name: str) -> Checkpoint:
    """What `--init-from` names: a run, a checkpoint, or an exported folder, which is made to look like a checkpoint."""
    folder, weights = _locate(name)
    is_run = (folder / STORE).exists() or (folder / INFO).exists()
    if weights == Path(name) or ((folder / CONFIG).exists() and not is_run):
        return _read_torch_folder(folder, weights)
    return read_checkpoint(find_checkpoint(name))


def seen_by_export(name: str) -> SeenImages:
    """An export lists no images, so its weights may have seen any. What published weights saw is not counted."""
    folder, weights = _locate(name)
    is_export = peek_json(folder, CONFIG).get("producer") == mark("export") or is_output("export", weights)
    return SeenImages(is_complete=not is_export)


def _locate(name: str) -> tuple[Path, Path]:
    """The folder and its weights, from the name of either."""
    path = Path(name)
    return (path.parent, path) if path.suffix == ".safetensors" else (path, path / SAFETENSORS)


def _read_torch_folder(folder: Path, weights: Path) -> Checkpoint:
    if not weights.is_file():
        raise EngineError(f"{weights}: no such file")
    spec = _read_spec(folder)
    transform = spec.transform
    options = {
        "input_size": transform.size,
        "val_ratio": transform.crop_ratio,
        "crop_mode": transform.crop_mode,
        "interpolation": transform.interpolation,
        "bgr": transform.bgr,
    }
    files = {
        INFO: json.dumps({**spec.to_plain(), "options": options}).encode(),
        WEIGHTS: dump_arrays(_with_gluon_names(read_safetensors(weights))),
        IMAGES: images_file(SeenImages(is_complete=False), None),
    }
    return Checkpoint(weights, files)


def _read_spec(folder: Path) -> ModelSpec:
    path = folder / CONFIG
    try:
        config = json.loads(path.read_bytes()) if path.exists() else {}
        if config.get("format") != "torch":
            raise EngineError(
                f"{folder}: it has no {CONFIG} of `resattn export --format torch`; "
                "give weights for timm or transformers to --pretrained"
            )
        if (model := config["architecture"]["model"]) not in TORCH_MODELS:
            raise ValueError(f"{model} is no attention net")
        return ModelSpec.from_plain(config, None)
    except (ValueError, LookupError, TypeError, AttributeError, NetError) as error:
        raise EngineError(f"{path}: it does not describe a model as `export` does ({error!r})") from error


def _with_gluon_names(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, array in arrays.items():
        layer, _, role = name.rpartition(".")
        if np.ndim(arrays.get(f"{layer}.weight", 0)) == 1:  # only a norm's weight is a vector
            role = {"weight": "gamma", "bias": "beta"}.get(role, role)
        renamed[_WRAPPERS.sub("", f"{layer}.{role}")] = array.astype(np.float32)
    return renamed
