"""What a run draws in each epoch."""

from pathlib import Path

import numpy as np
import pytest
from batches import batches_of
from support import encoded, photo, records, write_records

from resattn.config.train_config import Config
from resattn.loop.task import Progress

# It can only learn how much each class counts.
BLIND_NET = """
from mxnet.gluon import nn

def build(classes):
    net = nn.HybridSequential()
    net.add(nn.GlobalAvgPool2D(), nn.HybridLambda(lambda F, x: x * 0), nn.Dense(classes))
    return net
"""


def train_batches(**options):
    return batches_of(Config(model="attention_mini", width=0.1, **options))[0]


@pytest.mark.parametrize(
    ("options", "total_steps", "first_plain"),
    [({}, 600, 180), ({"epochs": 30, "mix_share": 0.1}, 90, 3), ({"steps": 30}, 30, 9), ({"steps": 15}, 30, 9)],
    ids=["the default", "epochs", "steps", "steps, resumed on half the workers"],
)
def test_mixing_ends_after_its_fraction_of_the_run(shapes, options, total_steps, first_plain):
    batches = train_batches(data=shapes, mix_up=True, **options)
    batches.mixup.stop_after(Progress(0, total_steps, steps_per_epoch=3))
    last, first = (next(batches(*at)).targets[0].asnumpy() for at in [(first_plain - 1, 2), (first_plain, 0)])
    assert not np.isin(last, [0, 1]).all() and np.isin(first, [0, 1]).all()


def test_early_epochs_see_other_sizes(shapes):

    batches = train_batches(data=shapes, size_schedule=(20, 15))
    assert [next(iter(batches(epoch, 0))).inputs[0].shape[2:] for epoch in range(3)] == [
        (20, 20),
        (15, 15),
        (16, 16),
    ]


@pytest.mark.learns
@pytest.mark.parametrize(
    ("flags", "drawn", "believed"),
    [
        ("--sampling uniform", [0.1, 0.1], 0.1),
        ("--sampling balanced", [0.5, 0.5], 0.5),
        ("--sampling decaying --balance-decay 0.2", [0.5, 0.224], 0.224),
        ("--loss-weighting balanced", [0.1, 0.1], 0.5),
        ("--loss-weighting decaying --balance-decay 0.2", [0.1, 0.1], 0.224),
        ("--class-weights 1,18", [0.1, 0.1], 0.667),
    ],
)
def test_each_way_of_rebalancing_changes_what_is_drawn_or_learnt(train, random, flags, drawn, believed):
    Path("blind.py").write_text(BLIND_NET)
    images, labels = [encoded(photo(8, 8))] * 3000, random.permutation([0] * 2700 + [1] * 300)
    write_records("tail_train.rec", images, labels)
    write_records("tail_val.rec", images[:1], [1])
    common = (
        "--data tail --shift 0 --mirror 0 --metrics confusion -b 100 --model blind.py --width 1 --momentum 0 --lr 1.5"
    )
    train("r", *flags.split(), *common.split())
    assert [sum(record["train_confusion"][1]) / 3000 for record in records("r")] == pytest.approx(drawn, abs=0.08)
    assert np.exp(-records("r")[-1]["val_loss"]) == pytest.approx(believed, abs=0.07)
