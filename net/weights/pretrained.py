"""Published weights, from Hugging Face or from a file, under our names and with the preprocessing that they expect."""

import difflib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resattn.base.errors import NetError
from resattn.net.entry import PretrainedTransform, Published
from resattn.net.registry import ENTRIES, find
from resattn.net.weights.hub import download

_WEIGHTS = "model.safetensors"
_PILLOW_BICUBIC = 3
_HARMLESS_ARGUMENTS = ("num_classes", "drop_rate", "drop_path_rate")
# Gluon's and PyTorch's names for the parameters of a normalisation layer.
_OUR_SUFFIXES = {"weight": "gamma", "bias": "beta"}
_THEIR_SUFFIXES = {"gamma": "weight", "beta": "bias"}


@dataclass(frozen=True)
class Pretrained:
    arrays: dict[str, np.ndarray]
    expected: PretrainedTransform


def read_pretrained(model: str, source: str) -> Pretrained:
    """`source` is a file, a folder, a Hugging Face repository, or `auto` for the net's usual one."""
    model = _owner_of_weights(model)
    expected, published = expected_transform(model, source), _published(model)
    arrays = read_safetensors(_locate(published, source, _WEIGHTS))
    return Pretrained(_under_our_names(published, arrays), expected)


def expected_transform(model: str, source: str) -> PretrainedTransform:
    """The preprocessing in the configs beside the weights, which must describe this net. Fetches no weights."""
    model = _owner_of_weights(model)
    published = _published(model)
    source = published.repository if source == "auto" else source
    if source == published.repository and published.revision and not Path(source).exists():
        return published.expected  # a commit's configs cannot change
    if Path(source).is_file() and Path(source).name != _WEIGHTS:  # a config beside it may be another file's
        return published.expected
    folder = str(Path(source).parent) if Path(source).is_file() else source
    path = _locate(published, folder, "config.json")
    try:
        config = json.loads(path.read_bytes()) if path.exists() else None
        if config is not None:
            _require_same_net(model, source, config)
        if published.repository.startswith("timm/"):
            return published.expected if config is None else _timm_transform(config["pretrained_cfg"])
        path = _locate(published, folder, "preprocessor_config.json")
        return _transformers_transform(json.loads(path.read_bytes())) if path.exists() else published.expected
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise NetError(f"{path}: it does not say how these weights expect their images ({error!r})") from error


def _require_same_net(model: str, source: str, config: dict[str, Any]) -> None:
    """Matching shapes are not enough: tf_efficientnet_b0 has those of efficientnet_b0, but pads differently."""
    if not (differences := _differences(_published(model), config)):
        return
    fitting = [name for name, entry in ENTRIES.items() if entry.published and not _differences(entry.published, config)]
    advice = f"; use --model {fitting[0]}" if fitting else ""
    raise NetError(f"{source}: these are not weights of --model {model}: config.json has {differences[0]}{advice}")


def _differences(published: Published, config: dict[str, Any]) -> list[str]:
    if "model_type" in config and "model_type" not in published.config:
        return [f"transformers' model_type {config['model_type']}, and this net takes timm's weights"]
    if "architecture" in config and "architecture" not in published.config:
        return [f"timm's architecture {config['architecture']}, and this net takes transformers' weights"]
    found = [
        f"{key} {config[key]}, not {ours}" for key, ours in published.config.items() if config.get(key, ours) != ours
    ]
    # timm passes these to the net's constructor.
    arguments = {key: value for key, value in config.get("model_args", {}).items() if key not in _HARMLESS_ARGUMENTS}
    return found + [f"model_args {key} {value}" for key, value in arguments.items()]


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    from ml_dtypes import bfloat16  # importing it teaches NumPy the type
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            names = [name for name in list(file.keys()) if not name.endswith("num_batches_tracked")]
            for name in names:
                if (dtype := file.get_slice(name).get_dtype()) not in ("F16", "BF16", "F32", "F64"):
                    raise NetError(f"{path}: {name} is stored as {dtype}; quantised weights cannot be loaded")
            arrays = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, OSError) as error:
        raise NetError(f"{path}: not a whole .safetensors file: {error}") from error
    return {name: array.astype(np.float32) if array.dtype == bfloat16 else array for name, array in arrays.items()}


def under_their_names(model: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under the names that timm or transformers gives them."""
    published, renamed = _published(model, "neither timm nor transformers has names", trunks=False), {}
    for name, array in arrays.items():
        layer, _, suffix = name.rpartition(".")
        if f"{layer}.beta" in arrays:
            name = f"{layer}.{_THEIR_SUFFIXES.get(suffix, suffix)}"
        for theirs, ours in published.renames:
            name = name.replace(ours, theirs)
        renamed[name if layer == "classifier" else published.prefix + name] = array
        if suffix == "running_mean":
            renamed[f"{layer}.num_batches_tracked"] = np.array(0)
    return renamed


def _under_our_names(published: Published, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, array in arrays.items():
        layer, _, suffix = name.rpartition(".")
        if np.ndim(arrays.get(f"{layer}.weight", 0)) == 1:  # only a norm's is a vector
            name = f"{layer}.{_OUR_SUFFIXES.get(suffix, suffix)}"
        for theirs, ours in published.renames:
            name = name.replace(theirs, ours)
        renamed[name.removeprefix(published.prefix)] = array
    return renamed


def _owner_of_weights(model: str) -> str:
    trunk = find(model).trunk
    return trunk.model if trunk else model


def _published(model: str, lack: str = "--pretrained has no weights", trunks: bool = True) -> Published:
    if published := find(model).published:
        return published
    names = [name for name, entry in ENTRIES.items() if entry.published or (trunks and entry.trunk)]
    (nearest,) = difflib.get_close_matches(model, names, 1, cutoff=0)
    raise NetError(f"{lack} for --model {model}; `resattn models` lists the nets that have, such as {nearest}")


def _timm_transform(config: dict[str, Any]) -> PretrainedTransform:
    _, height, width = config["input_size"]
    interpolation: Any = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    normalisation = _times_255(config["mean"]), _times_255(config["std"])
    return PretrainedTransform(
        (height, width), config["crop_pct"], interpolation, *normalisation, config.get("crop_mode", "center")
    )


def _transformers_transform(config: dict[str, Any]) -> PretrainedTransform:
    def sides(size: int | dict[str, int]) -> tuple[int, int]:
        named = size if isinstance(size, dict) else {"shortest_edge": size}
        return (named["height"], named["width"]) if "height" in named else (named["shortest_edge"],) * 2

    resized = sides(config["size"])
    size = sides(config["crop_size"]) if config.get("do_center_crop") else resized
    interpolation: Any = "bicubic" if config.get("resample") == _PILLOW_BICUBIC else "bilinear"
    normalisation = _times_255(config["image_mean"]), _times_255(config["image_std"])
    has_both_sides = isinstance(config["size"], dict) and "height" in config["size"]
    crop_mode = "center" if config.get("do_center_crop") and not has_both_sides else "squash"
    return PretrainedTransform(size, min(size) / min(resized), interpolation, *normalisation, crop_mode)


def _times_255(fractions: list[float]) -> tuple[float, ...]:
    return tuple(round(255 * fraction, 6) for fraction in fractions)


def _locate(published: Published, source: str, name: str) -> Path:
    source = published.repository if source == "auto" else source
    path = Path(source)
    if path.exists():
        return path / name if path.is_dir() else path
    if not re.fullmatch(r"[\w-]+/[\w.-]+", source) or path.suffix == ".safetensors":
        raise NetError(f"{source}: no such file")
    return download(source, name, published.revision if source == published.repository else None)
