"""Losses, mixing and metrics, against NumPy and scikit-learn."""

import mxnet as mx
import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from engine.classify.losses import ClassLoss
from engine.classify.metrics import make_metrics, predicted_classes
from engine.classify.mixing import Mixer
from engine.cluster.interface import Cluster
from engine.config.classifier import METRICS, Config
from engine.loop.tally import Tally
from engine.loop.task import Progress

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(0, 7, 60)
ONE_HOT = np.eye(7)[LABELS]
SCORES = (RANDOM.normal(size=(60, 7)) + 1.5 * ONE_HOT).astype(np.float32)
P = softmax(SCORES, axis=1)
TRUE_P = P[np.arange(60), LABELS]
SOLO = Cluster(mx.cpu())


def loss(name, scores=SCORES, mass=ONE_HOT, smoothing=0, weights=None, **options):
    function = ClassLoss(Config(loss=name, **options), SOLO, smoothing, weights)
    return function((mx.nd.array(scores),), (mx.nd.array(mass),), Progress(25, 100, 10)).mean().asscalar()


def test_cross_entropy_with_smoothing_and_mixing():
    assert loss("cross-entropy") == pytest.approx(sk.log_loss(LABELS, P), rel=1e-5)
    smoothed = np.where(ONE_HOT, 0.9, 0.1 / 6)
    expected = -np.mean(np.sum((0.3 * smoothed + 0.7 * smoothed[::-1]) * np.log(P), axis=1))
    assert loss("cross-entropy", mass=0.3 * ONE_HOT + 0.7 * ONE_HOT[::-1], smoothing=0.1) == pytest.approx(
        expected, rel=1e-5
    )


def test_focal():
    expected = np.mean(-0.25 * (1 - TRUE_P) ** 1.5 * np.log(TRUE_P))
    assert loss("focal", focal_alpha=0.25, focal_gamma=1.5) == pytest.approx(expected, rel=1e-5)


def test_focal_has_a_finite_gradient_when_it_is_certain():
    scores = mx.nd.array([[200, 0]])
    scores.attach_grad()
    with mx.autograd.record():
        value = ClassLoss(Config(loss="focal", focal_gamma=0.5), SOLO)(
            (scores,), (mx.nd.array([[1, 0]]),), Progress(0, 1, 1)
        )
    value.backward()
    assert np.isfinite(scores.grad.asnumpy()).all()


def test_soft_kappa_is_scikit_learns_when_the_outputs_are_certain():
    expected = 1 - sk.cohen_kappa_score(LABELS, SCORES.argmax(1), weights="quadratic")
    assert loss("kappa", SCORES * 1e4) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "cost"),
    [("mse", np.square), ("mae", np.abs), ("smooth-l1", lambda d: np.where(abs(d) < 1, d**2 / 2, abs(d) - 0.5))],
)
def test_regression_losses(name, cost):
    assert loss(name, SCORES[:, :1] + 3) == pytest.approx(np.mean(cost(SCORES[:, 0] + 3 - LABELS)), rel=1e-5)


def test_one_outputs_class_is_the_nearest_in_range():
    assert predicted_classes(np.array([[-3], [0.6], [2.4], [9]]), 4).tolist() == [0, 1, 2, 3]


def test_a_weighted_loss_is_divided_by_the_summed_weights_of_its_epoch():
    weights = np.arange(1.0, 8)
    expected = sk.log_loss(LABELS, P, sample_weight=weights[LABELS] ** 2)
    assert loss("cross-entropy", weights=lambda epoch: weights**epoch) == pytest.approx(expected, rel=1e-5)


def measured(mass):
    tally = Tally(make_metrics(METRICS, 7))
    for part in np.split(np.arange(60), [7, 40]):
        tally.add((mx.nd.array(SCORES[part]),), (mx.nd.array(mass[part]),), mx.nd.array(part))
    return tally.result(SOLO)


def scikit_learns(labels, p, weights=None):
    given, said = {"sample_weight": weights}, p.argmax(1)
    macro = {"average": "macro", **given}
    return {
        "accuracy": sk.accuracy_score(labels, said, **given),
        "top5": sk.top_k_accuracy_score(labels, p, k=5, **given),
        "precision": sk.precision_score(labels, said, **macro),
        "recall": sk.recall_score(labels, said, **macro),
        "f1": sk.f1_score(labels, said, **macro),
        "auc": sk.roc_auc_score(labels, p, multi_class="ovr", **given),
        "kappa": sk.cohen_kappa_score(labels, said, weights="quadratic", **given),
        "confusion": sk.confusion_matrix(labels, said, **given),
    }


@pytest.mark.parametrize("share", [1, 0.25])
def test_metrics_over_uneven_batches_are_scikit_learns_weighted_by_the_mix(share):
    found = measured(share * ONE_HOT + (1 - share) * ONE_HOT[::-1])
    expected = scikit_learns(np.r_[LABELS, LABELS[::-1]], np.r_[P, P], np.repeat([share, 1 - share], 60))
    assert found["loss"] == 29.5
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-6, err_msg=name)


def mixed(epoch=0, number=0, rank=0, **options):
    """A black and a white image, mixed; and the first one's share of its own label."""
    images = mx.nd.stack(mx.nd.zeros((1, 16, 16)), mx.nd.ones((1, 16, 16)))
    images, mass = Mixer(Config(**options), rank, 10)(images, np.eye(2), epoch, number)
    np.testing.assert_allclose(images.asnumpy().mean(axis=(1, 2, 3)), mass[:, 1], atol=1e-6)
    return images.asnumpy(), mass[0, 0]


def test_mix_up_draws_one_share_from_beta_for_each_batch_and_rank():
    shares = [mixed(number=n, mix_up=True, alpha=4)[1] for n in range(300)]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.03) and np.var(shares) == pytest.approx(1 / 36, rel=0.2)
    assert mixed(mix_up=True)[1] == mixed(mix_up=True)[1] != mixed(rank=1, mix_up=True)[1]


def test_cutmix_pastes_a_box_and_takes_turns_with_mix_up():
    def spread(alpha):
        return np.std([mixed(number=n, cutmix=True, cutmix_alpha=alpha)[1] for n in range(60)])

    assert spread(0.2) > 1.5 * spread(50)
    boxes = [np.isin(mixed(number=n, cutmix=True, mix_up=True)[0], [0, 1]).all() for n in range(100)]
    assert 0.35 < np.mean(boxes) < 0.65


@pytest.mark.parametrize(
    ("options", "first_plain"), [({}, 180), ({"epochs": 30, "mix_share": 0.1}, 3), ({"steps": 100}, 9)]
)
def test_mixing_ends_after_its_share_of_the_run(options, first_plain):
    assert mixed(first_plain - 1, 9, mix_up=True, **options)[1] < 1 == mixed(first_plain, 0, mix_up=True, **options)[1]
