"""Where a run's initial weights come from, and the options that come with them. Only rank 0 need see those files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from resattn.base.checkpoint_files import GRAPH
from resattn.base.errors import EngineError
from resattn.config.option import flag_of
from resattn.config.train_config import Config
from resattn.loop.run_folder import resumed_checkpoint
from resattn.model.checkpoint import peek_json
from resattn.model.exported_folder import read_source
from resattn.model.spec import ModelSpec
from resattn.net.architecture import Architecture
from resattn.net.registry import OPTIONS, find
from resattn.net.weights.loading import read_weights_file
from resattn.net.weights.pretrained import expected_transform

STORED_GRAPH = "checkpoint"  # as `--model`: the net whose graph `--init-from` holds
_PREPROCESSING = ("form", "input_size", "val_ratio", "crop_mode", "interpolation", "bgr", "mean", "std")
PHASES = ("size_schedule", "warmup_epochs", "milestones")
INHERITED = ("model", *OPTIONS, *_PREPROCESSING, *PHASES)


@dataclass(frozen=True)
class Origin:
    """Holds only JSON values, so that rank 0 can broadcast it."""

    options: dict[str, Any] = field(default_factory=dict)  # defaults for the options that the user has not given
    stored: dict[str, Any] | None = None  # a checkpoint's JSON
    graph: str = ""

    @property
    def spec(self) -> ModelSpec | None:
        return ModelSpec.from_plain(self.stored, self.graph.encode() or None) if self.stored else None


def find_origin(config: Config, photo: bool) -> Origin:
    """`photo` is the form that the data and the options lead to."""
    if (resumed := resumed_checkpoint(config)) and "architecture" in (info := peek_json(resumed)):
        # What the run took from its initial weights and original length stays, even if another release chose it.
        inherited = INHERITED if config.init_from or config.pretrained else PHASES
        options = {name: value for name, value in info["options"].items() if name in inherited}
        options = {name: value for name, value in options.items() if name not in PHASES or name in config.recipe}
        return Origin(options, info, (resumed / GRAPH).read_text("utf-8") if (resumed / GRAPH).exists() else "")
    if config.pretrained:
        return Origin(_options_of_pretrained(config, photo))
    if not config.init_from:
        return Origin()
    if is_weights_file(config.init_from):
        architecture, _ = read_weights_file(Path(config.init_from))
        return Origin(_options_of(architecture, config) if architecture else {})
    checkpoint = read_source(config.init_from)
    if "architecture" not in checkpoint.info:
        return Origin()
    spec, before = ModelSpec.of(checkpoint), checkpoint.info["options"]
    options = {name: before[name] for name in _PREPROCESSING if name in before}
    options |= {"mean": spec.transform.mean, "std": spec.transform.std}
    options |= _options_of(spec.architecture, config)
    if "crop_mode" in config.recipe and not spec.transform.shows_whole_image:  # `fit` does not inherit a crop
        options = {name: value for name, value in options.items() if name not in ("crop_mode", "val_ratio")}
    return Origin(options, checkpoint.info, checkpoint.files.get(GRAPH, b"").decode())


def is_weights_file(name: str) -> bool:
    """A `.params` file that is no part of a checkpoint."""
    return Path(name).is_file() and Path(name).suffix != ".safetensors" and not peek_json(Path(name).parent)


def _options_of_pretrained(config: Config, photo: bool) -> dict[str, Any]:
    required = _required_by_trunk(config, photo)
    expected = expected_transform(config.model, config.pretrained)
    options = {"mean": expected.mean, "std": expected.std, **required}
    if photo or required.get("form") == "imagenet":
        transform = {
            "input_size": expected.size,
            "val_ratio": expected.crop_ratio,
            "interpolation": expected.interpolation,
            "crop_mode": expected.crop_mode,
        }
        # A shipped config has chosen its values with these weights in mind.
        options |= {name: value for name, value in transform.items() if name not in config.recipe}
    return options


def _required_by_trunk(config: Config, photo: bool) -> dict[str, Any]:
    """The options with which an attention net can take ResNet-50's weights. Other values are refused."""
    if not (trunk := find(config.model).trunk):
        return {}
    chosen = config.net_options | {"form": "imagenet" if photo else "cifar"}
    for name, (value, reason) in trunk.requires.items():
        if config.is_given(name) and chosen[name] != value:
            raise EngineError(f"--model {config.model} --pretrained needs {flag_of(name)} {value}: {reason}")
    return {name: value for name, (value, _) in trunk.requires.items()}


def _options_of(architecture: Architecture, config: Config) -> dict[str, Any]:
    form = {"form": "imagenet" if architecture.photo else "cifar"}
    if config.is_given("model") and config.model not in (architecture.model, STORED_GRAPH):
        return form
    # A checkpoint's name for a user's file must never become a file to run.
    model = STORED_GRAPH if architecture.graph else architecture.model
    return {"model": model, **{name: each.default for name, each in OPTIONS.items()}, **architecture.options, **form}
