"""The masks of a trained attention net."""

from pathlib import Path

import mxnet as mx
import numpy as np

from resattn.inference.explain.attention_maps import attention_maps
from resattn.inference.trained_model import TrainedModel


def test_masks_are_drawn_for_each_stage(cli, half_trained, shapes):
    cli("masks", half_trained / "classifier", shapes.parent / "images/test", "--limit", 2, "-o", "m.svg")
    assert all(title in Path("m.svg").read_text() for title in ("mask 1", "mask 3", "before", "after"))


def test_each_stages_mask_has_its_size_and_at_most_doubles_the_trunk(half_trained):
    stages = attention_maps(
        TrainedModel(half_trained / "classifier", mx.cpu()), mx.nd.random.normal(shape=(2, 3, 16, 16))
    )
    assert [stage.mask.shape for stage in stages] == [(2, 16, 16), (2, 8, 8), (2, 4, 4)]
    assert all(np.all((stage.before <= stage.after) & (stage.after <= 2 * stage.before)) for stage in stages)
