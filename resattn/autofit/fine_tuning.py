"""Whether fine-tuning pays, found out on a fifth of the training images."""

import sys
import tempfile
import time
from dataclasses import dataclass, replace
from typing import Any

import mxnet as mx
import numpy as np

from resattn.autofit.frozen_backbone import FrozenBackbone
from resattn.checkpoint import find_checkpoint, peek_json
from resattn.config.train_config import Config
from resattn.data.split import Split
from resattn.errors import Stopped
from resattn.inference.trained_model import TrainedModel
from resattn.net.blocks import batch_norms
from resattn.net.compile import compile_net
from resattn.objectives.regression import Regression
from resattn.quiet import silenced_stdout
from resattn.train_cifar import train

MOST_EPOCHS = 12
_OVERHEAD = 1.25  # of a run over its passes: the optimizer, saving, and the machine's noise


def recipe(backbone: FrozenBackbone, images: int) -> dict[str, Any]:
    """From the probe's head, gently, so that the features are not spoilt (Kumar et al., arXiv 2202.10054)."""
    batch = 64 if backbone.cluster.device.device_type == "gpu" else 16
    options = {"optimizer": "adamw", "lr": 1e-4, "weight_decay": 0.05, "no_wd": True, "clip_norm": 1.0}
    options |= {"schedule": "one-cycle", "cycle_rise": 0.15, "batch_size": max(1, min(batch, images // 2))}
    options |= {"mirror": not backbone.dataset.is_small}  # digits and letters come as small images
    transform = backbone.spec.transform
    if transform.shows_whole_image:  # a random crop or shift could cut off what tells the class
        options |= {"crop_scale": (1.0, 1.0), "crop_aspect": (1.0, 1.0)} if transform.photo else {"shift": 0}
    elif transform.photo:
        options["crop_scale"] = (0.6, 1.0)
    # Batches this small would blur the statistics that the probe's features were made with.
    return options | ({"batch_norm": "frozen"} if batch_norms(backbone.net) else {})


def seconds_an_image(backbone: FrozenBackbone, config: Config) -> float:
    """Of training, from a few steps on a net that is then thrown away."""
    device, transform = backbone.cluster.device, backbone.spec.transform
    net = backbone.spec.architecture.build(transform.size, device)
    network = compile_net(net, backbone.features.fused, backbone.features.bfloat16)
    images = mx.nd.random.normal(
        shape=(config.batch_size if device.device_type == "gpu" else 4, 3, *transform.size), ctx=device
    )
    for _ in range(2):  # the first one allocates
        start = time.perf_counter()
        with mx.autograd.record():
            logits = network(images)
        logits.backward()
        mx.nd.waitall()
    return _OVERHEAD * (time.perf_counter() - start) / len(images)


@dataclass(frozen=True)
class Trial:
    options: dict[str, Any]  # that repeat it
    held: np.ndarray  # marks the training images that it validated on
    epochs: int  # after which they scored best; 0 means the probe itself
    logits: np.ndarray  # at that point; a row for each training image, of which only the held ones are filled


def try_fine_tuning(
    backbone: FrozenBackbone, config: Config, training: Split, held: np.ndarray, options: dict[str, Any]
) -> Trial:
    """A run of its own on the images that are not `held`, which is then thrown away."""
    splits = {"train": training.subset(np.flatnonzero(~held)), "val": training.subset(np.flatnonzero(held))}
    with tempfile.TemporaryDirectory() as folder, silenced_stdout():
        config = replace(config, save_dir=folder, log_dir=folder, tensorboard=False, save_period=0, keep_last=0)
        try:
            run = train(config, replace(backbone.dataset, splits=splits, held_out=None), backbone.cluster)
        except Stopped:
            print("Stopped in a trial of fine-tuning, so there is no run to resume", file=sys.stderr)
            raise
        best = peek_json(find_checkpoint(run))["run"]
        model = TrainedModel(run, backbone.cluster.device)
    logits = np.zeros((len(training), backbone.objective.outputs), np.float32)
    logits[held] = logits_of(model, backbone, splits["val"])
    if isinstance(model.objective, Regression):  # the trial standardised its targets by its own images
        logits = backbone.objective.targets(model.objective.predict(logits))
    return Trial(options, held, -(-best["step"] // best["steps_per_epoch"]), logits)


def logits_of(model: TrainedModel, backbone: FrozenBackbone, split: Split) -> np.ndarray:
    batches = replace(backbone.features.loader, batch_size=model.info["options"]["batch_size"]).validation(split)
    return np.concatenate([model.logits(images) for images, _ in batches])
