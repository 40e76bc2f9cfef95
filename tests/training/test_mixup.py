"""Mix-up and CutMix."""

import mxnet as mx
import numpy as np
import pytest

from resattn.config.train_config import Config
from resattn.objectives.classification import Classification
from resattn.training.mixup import build_mixup


def mixed(epoch=0, number=0, rank=0, **options):
    """A black and a white image, mixed; and the first one's lam of its own label."""
    images = mx.nd.stack(mx.nd.zeros((1, 16, 16)), mx.nd.ones((1, 16, 16)))
    images, lam = build_mixup(Config(**options), rank)(images, epoch, number)
    mass = Classification(["black", "white"], "cross-entropy").mix(np.eye(2), lam)
    np.testing.assert_allclose(images.asnumpy().mean(axis=(1, 2, 3)), mass[:, 1], atol=1e-6)
    return images.asnumpy(), mass[0, 0]


def test_mix_up_draws_one_lam_from_beta_for_each_batch():
    shares = [mixed(number=n, mix_up=True, alpha=4)[1] for n in range(300)]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.03) and np.var(shares) == pytest.approx(1 / 36, rel=0.2)


def test_each_rank_has_its_own_repeatable_lam():
    assert mixed(mix_up=True)[1] == mixed(mix_up=True)[1] != mixed(rank=1, mix_up=True)[1]


def test_a_small_alpha_spreads_the_sizes_of_cutmixs_boxes():
    def spread(alpha):
        return np.std([mixed(number=n, cutmix=True, cutmix_alpha=alpha)[1] for n in range(60)])

    assert spread(0.2) > 1.5 * spread(50)


def test_cutmix_pastes_a_box_and_takes_turns_with_mix_up():
    boxes = [np.isin(mixed(number=n, cutmix=True, mix_up=True)[0], [0, 1]).all() for n in range(100)]
    assert 0.35 < np.mean(boxes) < 0.65
