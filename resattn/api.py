"""The functions of `import resattn`, which the verbs call too. MXNet is imported only when one needs it."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resattn.base.errors import DataError as DataError
from resattn.base.errors import EngineError as EngineError
from resattn.base.errors import NetError as NetError
from resattn.base.errors import Stopped as Stopped
from resattn.config.option import UNKNOWN_FRACTION
from resattn.config.parsing import configure, read_keywords
from resattn.config.resumed import warn_of_own_script
from resattn.config.train_config import Config
from resattn.data.records.manifest import Manifest
from resattn.launch import environment

if TYPE_CHECKING:
    from resattn.autofit.final_run import FitResult
    from resattn.autofit.suspects import Audit
    from resattn.inference.model import Model
    from resattn.loop.run import Result

Name = str | PathLike[str]


def pack(prefix: Name, source: Name, **options: Any) -> Manifest:
    """Pack images into PREFIX_train.rec and the other splits. The keywords are the options of `resattn im2rec`."""
    from resattn.data.packing.pack import pack

    return pack(fspath(prefix), fspath(source), **options)


def train(config: Name | None = None, **options: Any) -> "Result":
    """Train to the end. `config` is a YAML file or a shipped config's name, and the keywords are options that win."""
    settings = configure(Config, fspath(config) if config else None, options)
    if config:
        warn_of_own_script(Path(config))
    environment.prepare()
    from resattn.train_cifar import main

    return main(settings)


def fit(
    source: Name,
    *,
    budget: float = 0,
    folds: int = 0,
    unknown_fraction: float = UNKNOWN_FRACTION,
    packing: Mapping[str, Any] | None = None,
    **options: Any,
) -> "FitResult":
    """Pack, choose, train, calibrate and score. `budget` is in minutes, and buys a second backbone and fine-tuning.

    The model flags about `unknown_fraction` of images like the set's own as unknown; with 0 it gets no threshold.
    The keywords are those of `pack`, which may also come as the dict `packing`, and training options, which win over
    any choice. `head` is "linear", "attention" or, by default, "auto".
    """
    from resattn.autofit.fit_request import FitRequest

    request = FitRequest.of(fspath(source), budget, folds, {**(packing or {}), **options}, unknown_fraction)
    environment.prepare()
    from resattn.autofit.fitter import run_fit

    return run_fit(request)


def audit(data: Name, **options: Any) -> "Audit":
    """The suspect images of a packed set, or of the set of a run. The keywords choose the backbone, as for `train`."""
    given = read_keywords(Config, {"data": data, **options})
    environment.prepare()
    from resattn.autofit.suspects import audit

    return audit(given)


def load(run: Name, device: str = "auto", bfloat16: bool | str | None = False) -> "Model":
    """A run's best checkpoint, one checkpoint, or a pretrained net by its name. No code in them is run.

    It predicts in float32, whatever it was trained in, unless `bfloat16` is set.
    """
    given = read_keywords(Config, {"bfloat16": bfloat16})["bfloat16"]
    device = Config(device=device).device
    environment.prepare()
    from resattn.distributed.startup import choose_device
    from resattn.inference.model import Model

    return Model(run, choose_device(device), given)
