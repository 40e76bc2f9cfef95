"""`fit`'s recipe for fine-tuning, and how much of it a budget buys."""

import time
from typing import Any

import mxnet as mx

from resattn.autofit.candidates import Candidate
from resattn.autofit.cross_validation import FOLDS
from resattn.autofit.frozen_backbone import FrozenBackbone
from resattn.autofit.mirroring import MOST_MIRRORED
from resattn.base.messages import say
from resattn.config.train_config import Config
from resattn.net.compile import compile_net
from resattn.net.graph.blocks import batch_norms

_MOST_EPOCHS = 12
_OVERHEAD = 1.25  # of a run over its passes: the optimizer, saving, and the machine's noise


def recipe(backbone: FrozenBackbone, images: int) -> dict[str, Any]:
    """From the probe's head, gently, so that the features are not spoilt (Kumar et al., arXiv 2202.10054)."""
    batch = 64 if backbone.cluster.device.device_type == "gpu" else 16
    options = {"optimizer": "adamw", "lr": 1e-4, "weight_decay": 0.05, "no_wd": True, "clip_norm": 1.0}
    options |= {"schedule": "one-cycle", "cycle_rise": 0.15, "batch_size": max(1, min(batch, images // 2))}
    transform = backbone.spec.transform
    if transform.shows_whole_image:  # a random crop or shift could cut off what tells the class
        options |= {"crop_scale": (1.0, 1.0), "crop_aspect": (1.0, 1.0)} if transform.photo else {"shift": 0}
    elif transform.photo:
        options["crop_scale"] = (0.6, 1.0)
    # Batches this small would blur the statistics that the probe's features were made with.
    return options | ({"batch_norm": "frozen"} if batch_norms(backbone.net) else {})


def length_within(deadline: float, chosen: Candidate, config: Config, held: int, folds: int) -> dict[str, Any]:
    """The options that set the length, and how the teacher runs. Nothing, if not even one epoch fits.

    The time must do for a trial that validates on `held` images, for a run on all, and for one on each of `folds`.
    """
    images, given = chosen.images, chosen.options.given
    step, labelled = _seconds_an_image(chosen.backbone, config), len(images.split)
    trained = labelled * (1 - 1 / FOLDS + 1 + max(folds - 1, 0)) + (2 + folds) * len(images.dataset.unlabelled or ())
    # A prediction costs a third of a step. The trial validates at each epoch, and the last run once.
    predicted = 2 * held + 3 * len(images.validation) + (2 * labelled if folds else 0)
    once = step / 3 * (predicted + (0 if "mirror" in given else min(labelled, MOST_MIRRORED)))

    def epochs(cost: float) -> int:
        each = cost * trained + step / 3 * held
        return min(int((deadline - time.monotonic() - once) // each), _MOST_EPOCHS)

    options: dict[str, Any] = {}
    cost = step
    if images.teacher and not given.get("teacher_cache"):
        online = step + images.teacher.seconds_an_image(chosen.backbone.spec.transform)
        options["teacher_cache"] = given.get("teacher_cache", epochs(online) < _MOST_EPOCHS / 2)
        cost = step if options["teacher_cache"] else online
    if epochs(cost) < 1:
        minutes = (once + cost * trained + step / 3 * held) / 60
        say(f"No fine-tuning: one epoch needs {minutes:.1f} minutes, and --budget has fewer left")
        return {}
    return options | {"epochs": epochs(cost)}


def _seconds_an_image(backbone: FrozenBackbone, config: Config) -> float:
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
