"""Options that are valid together train together, and the others are refused."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import TINY, records

from resattn.base.errors import EngineError
from resattn.config.option import options_of
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.objectives.registry import LOSSES


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-b 97", "--batch-size 97 is more than a worker's share"),
        ("--float16 1", "no float16 convolution for CPUs"),
        ("--compression onebit", "needs BytePS servers"),
        ("--class-weights 1,2", "has 3 classes"),
        ("--accumulate 13", "more than an epoch's 12 batches"),
        ("--monitor confusion", "--monitor is 'confusion'"),
        ("--size-schedule 4", "no classifier of 4 x 4 images"),
        ("--init-from nowhere", "nowhere: no such folder"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(refusal, shapes, flags, message):
    assert message in refusal("train", *TINY, "--data", shapes, *flags.split())
    assert not [*Path().glob("logs/*"), *Path().glob("runs/*")]


SAMPLES = {
    "accumulate": 2, "val_steps": 2, "monitor": "kappa", "early_stop": 1, "betas": "0.8,0.9", "no_wd": 1, "bias_lr_scale": 2,
    "clip_norm": 1, "ema": 0.9, "base_batch": 64, "legacy_scaling": 1, "warmup_epochs": 0.5, "lr_factor": 0.5, "milestones": 1,
    "size_schedule": 15, "input_size": 17, "std": "auto", "masks": 0, "whiten": 1, "identity_init": 1, "fused": 0, "mirror": 0,
    "alternate_mirror": 1, "vertical_flip": 1, "rotation": 20, "color_jitter": 0.3, "random_erase": 0.5, "mix_up": 1, "cutmix": 1,
    "epsilon": 0.1, "class_weights": "1,2,3", "profile": 1, "save_steps": 1, "layer_decay": 0.8, "val_first": 1, "bgr": 1,
}  # fmt: skip


def valid_flags(seed):
    """Seven options, each of which goes with those before it."""
    random, known, flags = np.random.default_rng(seed), options_of(Config), []
    drawn = {name: random.choice(each.choices) for name, each in known.items() if each.choices} | SAMPLES
    # These depend on the data or the cluster, which the options alone do not show.
    drawn |= {"task": "classification", "compression": "none", "metrics": random.choice(["f1", "auc", "confusion"])}
    drawn["loss"] = random.choice(LOSSES)
    if drawn["form"] == "imagenet":
        del drawn["shift_fill"]
    for name in random.permutation(list(drawn)):
        with suppress(EngineError):
            if parse_flags(Config, [*TINY, *flags, flag := f"{known[name].flag}={drawn[name]}"]).changes(name):
                flags.append(flag)
        if len(flags) == 7:
            break
    return flags


@pytest.mark.parametrize("seed", range(20))
def test_any_valid_combination_trains(train, seed):
    flags = valid_flags(seed)
    train("r", "-b", 32, *flags)
    assert len(flags) == 7 and np.isfinite(records("r")[-1]["val_loss"]) and records("r")[-1]["final"], flags
