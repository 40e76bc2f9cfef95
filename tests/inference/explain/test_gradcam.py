"""Grad-CAM on a net that, like ConvNeXt, has a position whose features are long whatever the image shows."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import HybridBlock

from resattn.inference.explain.gradcam import GradCam

GRID, CELL = (5, 7), 4


class NoteTaker(HybridBlock):
    """Its features are each cell's colour. At `place`, it adds a large constant and a summary of the whole image."""

    def __init__(self, place, strength):
        super().__init__()
        where = np.zeros((1, 1, *GRID), np.float32)
        where[(0, 0, *place)] = strength
        self.where = self.params.get_constant("where", where)
        self.initialize()

    def hybrid_forward(self, F, x, where):
        cells = F.Pooling(x, kernel=(CELL, CELL), stride=(CELL, CELL), pool_type="avg")
        notes = F.broadcast_mul(1 + cells.mean(axis=(2, 3), keepdims=True), where)
        return (cells + notes + 0.02).mean(axis=(2, 3))


def heat_of(net, *spots):
    """For the red output, of an image with a red cell at each row and column."""
    images = np.zeros((len(spots), 3, *GRID), np.float32)
    for image, spot in zip(images, spots, strict=True):
        image[(0, *spot)] = 1
    images = mx.nd.array(images.repeat(CELL, axis=2).repeat(CELL, axis=3))
    (heat,) = GradCam(net, images.shape[2:])(images, lambda logits: [0] * len(logits))
    return heat


@pytest.mark.parametrize("place", [(2, 3), (0, 5)])
def test_a_position_that_is_strong_on_every_image_does_not_outshine_the_evidence(place):
    spots = [(4, 1), (2, 2), (0, 0)]
    heat = heat_of(NoteTaker(place, strength=5), *spots)
    assert [np.unravel_index(each.argmax(), GRID) for each in heat] == spots
    assert (heat[:, place[0], place[1]] < 0.25 * heat.max(axis=(1, 2))).all()


def test_without_such_a_position_strong_evidence_keeps_its_whole_share_even_in_the_centre():
    expected = np.full(GRID, 0.02)
    expected[2, 3] += 1
    np.testing.assert_allclose(heat_of(NoteTaker((2, 3), strength=0), (2, 3))[0], expected / expected.size, rtol=1e-4)
