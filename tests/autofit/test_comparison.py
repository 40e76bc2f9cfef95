"""`fit`'s choice among candidates, on features that are made up."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import ttest_rel
from support import random_hashes

from resattn.autofit.candidates import Candidate
from resattn.autofit.comparison import Comparison
from resattn.autofit.cross_validation import CrossValidation, is_clearly_lower
from resattn.autofit.frozen_backbone import choose_rival
from resattn.objectives.classification import Classification

TWO = Classification(["a", "b"], "cross-entropy")


def candidates(random, count, *features):
    """Each of `features` is a function of the labels."""
    labels, hashes, groups, seen = (
        np.arange(count) % 2,
        random_hashes(random, count),
        np.arange(count),
        np.zeros(count, bool),
    )
    backbone, images = SimpleNamespace(metric=TWO.metric("accuracy")), SimpleNamespace(groups=groups, seen=seen)
    folds = (
        CrossValidation(TWO, each(labels).astype(np.float32), labels, hashes, groups, seen, True, 0, 0.1)
        for each in features
    )
    return [Candidate(None, backbone, images, each) for each in folds]


def test_clearly_lower_is_the_paired_t_test_on_the_groups(random):
    groups = np.arange(60) // 3
    for shift in np.linspace(-0.2, 0.6, 40):
        found, baseline = random.normal(size=60), random.normal(shift, size=60)
        expected = (
            ttest_rel(np.bincount(groups, found), np.bincount(groups, baseline), alternative="less").pvalue < 0.05
        )
        assert is_clearly_lower(found, baseline, groups) == expected


@pytest.mark.parametrize(("signals", "chosen"), [((1, 4), 1), ((4, 1), 0), ((0, 2, 5), 2)])
def test_a_clearly_better_candidate_wins(random, signals, chosen):
    features = [
        lambda labels, signal=signal: random.normal(signal * labels[:, None], 1, (300, 1)) for signal in signals
    ]
    assert Comparison(found := candidates(random, 300, *features), None).chosen is found[chosen]


def test_the_first_is_kept_beside_an_equal_one(random):
    noise = random.normal(size=(300, 1))
    found = candidates(random, 300, *[lambda labels: labels[:, None] + noise] * 2)
    assert Comparison(found, None).chosen is found[0]


@pytest.mark.parametrize(("mistakes", "chosen"), [(0, 0), (30, 1)])
def test_at_the_same_score_only_a_much_lower_loss_wins(random, mistakes, chosen):
    """The second is less sure where both are wrong."""
    found = candidates(random, 300, *[lambda labels: np.zeros((300, 1))] * 2)
    right = np.eye(2)[found[0].probing.labels]
    found[0].logits[:] = right * random.uniform(1, 3, (300, 1))
    found[1].logits[:] = 2 * right
    for each, certainty in zip(found, (3, 0.1), strict=True):
        each.logits[:mistakes] = -certainty * right[:mistakes]
    assert Comparison(found, None).chosen is found[chosen]


def test_no_image_is_scored_by_a_candidate_that_it_helped_to_choose(random):
    """The second is perfect on one fifth of the groups, and the same as the first elsewhere."""
    first, second = candidates(random, 300, *[lambda labels: np.zeros((300, 1))] * 2)
    labels, is_lucky = first.probing.labels, np.arange(300) % 5 == 0
    for each in first, second:
        each.logits[:] = [0.1, 0]
    second.logits[is_lucky] = 5 * np.eye(2)[labels[is_lucky]]
    comparison = Comparison([first, second], None)
    assert comparison.chosen is second and np.mean(second.logits.argmax(1) == labels) == 0.6
    assert np.mean(comparison.unflattered_logits()[0].argmax(1) == labels) == 0.5


def test_a_budget_tries_another_backbone_only_if_the_user_chose_none():
    chosen = {"model": "convnext_tiny", "input_size": 160, "bfloat16": "auto", "crop_mode": "squash"}
    rival = choose_rival({"lr": 0.1}, chosen)
    assert rival == {"model": "dinov2_small", "pretrained": "auto", "input_size": 224, "crop_mode": "squash"}
    assert not any(choose_rival({name: 1}, chosen) for name in ("model", "init_from", "input_size"))
