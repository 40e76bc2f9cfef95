"""Losses and metrics, against NumPy and scikit-learn."""

import mxnet as mx
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk

from resattn.distributed.cluster import Cluster
from resattn.loop.metric_accumulator import MetricAccumulator
from resattn.loop.task import Progress
from resattn.objectives.classification import Classification
from resattn.objectives.criterion import Criterion
from resattn.objectives.multilabel import Multilabel
from resattn.objectives.ordinal import Ordinal
from resattn.objectives.registry import objective_for
from resattn.objectives.regression import Regression
from resattn.training.loss import TrainingLoss


def _draw():
    random = np.random.default_rng(0)
    labels = random.integers(0, 7, 60)
    scores = (random.normal(size=(60, 7)) + 1.5 * np.eye(7)[labels]).astype(np.float32)
    return labels, scores, (scores + random.normal(size=(60, 7)) > 0.8).astype(np.float32)


LABELS, SCORES, TAGS = _draw()
ONE_HOT = np.eye(7)[LABELS]
P = softmax(SCORES, axis=1)
TRUE_P = P[np.arange(60), LABELS]
NAMES = list("abcdefg")
SOLO = Cluster(mx.cpu())


def loss(name, scores=SCORES, mass=ONE_HOT, smoothing=0, weights=None, task="classification", **options):
    function = TrainingLoss(objective_for(task, name)(NAMES, name, **options), SOLO, smoothing, weights)
    return function((mx.nd.array(scores),), (mx.nd.array(mass),), Progress(25, 100, 10)).mean().asscalar()


def test_cross_entropy_is_scikit_learns_log_loss():
    assert loss("cross-entropy") == pytest.approx(sk.log_loss(LABELS, P), rel=1e-5)


def test_cross_entropy_smooths_mixed_targets():
    smoothed = np.where(ONE_HOT, 0.9, 0.1 / 6)
    expected = -np.mean(np.sum((0.3 * smoothed + 0.7 * smoothed[::-1]) * np.log(P), axis=1))
    assert loss("cross-entropy", mass=0.3 * ONE_HOT + 0.7 * ONE_HOT[::-1], smoothing=0.1) == pytest.approx(
        expected, rel=1e-5
    )


def test_the_focal_loss_follows_its_formula():
    expected = np.mean(-0.25 * (1 - TRUE_P) ** 1.5 * np.log(TRUE_P))
    assert loss("focal", focal_alpha=0.25, focal_gamma=1.5) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", [Classification, Multilabel])
def test_focal_has_a_finite_gradient_when_it_is_certain(kind):
    scores = mx.nd.array([[200, -200]])
    scores.attach_grad()
    with mx.autograd.record():
        value = kind(["a", "b"], "focal", focal_gamma=0.5).losses_of(scores, mx.nd.array([[1, 0]]))
    value.backward()
    assert np.isfinite(scores.grad.asnumpy()).all()


def test_soft_kappa_is_scikit_learns_when_the_outputs_are_certain():
    expected = 1 - sk.cohen_kappa_score(LABELS, SCORES.argmax(1), weights="quadratic")
    assert loss("kappa", SCORES * 1e4) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "cost"),
    [("mse", np.square), ("mae", np.abs), ("smooth-l1", lambda d: np.where(abs(d) < 1, d**2 / 2, abs(d) - 0.5))],
)
def test_a_grades_loss_is_the_cost_of_its_distance(name, cost):
    assert loss(name, SCORES[:, :1] + 3) == pytest.approx(np.mean(cost(SCORES[:, 0] + 3 - LABELS)), rel=1e-5)


def test_one_outputs_class_is_the_nearest_in_range():
    shown = [Ordinal(list("abcd"), "mse").show(np.array([value]), 3) for value in (-3, 0.6, 2.4, 9)]
    assert shown == [[("a", -3)], [("b", 0.6)], [("c", 2.4)], [("d", 9)]]


def test_a_weighted_loss_is_divided_by_the_summed_weights_of_its_epoch():
    weights = np.arange(1.0, 8)
    expected = sk.log_loss(LABELS, P, sample_weight=weights[LABELS] ** 2)
    assert loss("cross-entropy", weights=lambda epoch: weights**epoch) == pytest.approx(expected, rel=1e-5)


def measured(mass, objective):
    accumulator = MetricAccumulator(list(map(objective.metric, objective.metric_names)))
    for part in np.split(np.arange(60), [7, 40]):
        accumulator.add((mx.nd.array(SCORES[part]),), (mx.nd.array(mass[part]),), mx.nd.array(part))
    return accumulator.result(SOLO)


def scikit_learns(labels, p, weights=None):
    given, predicted = {"sample_weight": weights}, p.argmax(1)
    macro = {"average": "macro", **given}
    return {
        "accuracy": sk.accuracy_score(labels, predicted, **given),
        "top5": sk.top_k_accuracy_score(labels, p, k=5, **given),
        "precision": sk.precision_score(labels, predicted, **macro),
        "recall": sk.recall_score(labels, predicted, **macro),
        "f1": sk.f1_score(labels, predicted, **macro),
        "auc": sk.roc_auc_score(labels, p, multi_class="ovr", **given),
        "kappa": sk.cohen_kappa_score(labels, predicted, weights="quadratic", **given),
        "confusion": sk.confusion_matrix(labels, predicted, **given),
    }


@pytest.mark.parametrize("lam", [1, 0.25])
def test_metrics_over_uneven_batches_are_scikit_learns_weighted_by_the_mix(lam):
    found = measured(lam * ONE_HOT + (1 - lam) * ONE_HOT[::-1], Classification(NAMES, "cross-entropy"))
    expected = scikit_learns(np.r_[LABELS, LABELS[::-1]], np.r_[P, P], np.repeat([lam, 1 - lam], 60))
    assert found["loss"] == 29.5
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("lam", [1, 0.25])
def test_the_tags_metrics_are_scikit_learns_weighted_by_the_mix(lam):
    objective = Multilabel(NAMES, "cross-entropy")
    found = measured(objective.mix(TAGS, lam), objective)
    truth, p, given = (
        np.r_[TAGS, TAGS[::-1]],
        expit(np.r_[SCORES, SCORES]),
        {"sample_weight": np.repeat([lam, 1 - lam], 60)},
    )
    np.testing.assert_allclose(found["tag_ap"], sk.average_precision_score(truth, p, average=None, **given), rtol=1e-6)
    np.testing.assert_allclose(found["tag_f1"], sk.f1_score(truth, p > 0.5, average=None, **given), rtol=1e-6)
    assert found["map"] == pytest.approx(sk.average_precision_score(truth, p, **given))
    for name in "f1", "precision", "recall":
        assert found[name] == pytest.approx(getattr(sk, f"{name}_score")(truth, p > 0.5, average="macro", **given))


def test_a_tag_without_images_does_not_count_in_the_means():
    truth = TAGS * (np.arange(7) != 2)
    rows = np.hstack([20 * truth - 10, truth])
    for name in "map", "f1", "precision", "recall":
        assert Multilabel(NAMES, "cross-entropy").metric(name).summarize(rows) == 1


@pytest.mark.parametrize("lam", [1, 0.25])
def test_unknown_tags_are_masked_out_of_the_loss_and_the_metrics(lam):
    objective, known = Multilabel(NAMES, "cross-entropy"), np.random.default_rng(1).random(TAGS.shape) > 0.4
    labels = objective.form.decode(np.where(known, TAGS, np.float32("nan")), NAMES)
    targets = objective.mix(objective.targets(labels), lam)
    truth, p = np.r_[TAGS, TAGS[::-1]], expit(np.r_[SCORES, SCORES])
    weights = np.r_[lam * known, (1 - lam) * known[::-1]]
    right = np.where(truth, p, 1 - p)
    expected = -np.sum(weights * (0.9 * np.log(right) + 0.1 * np.log(1 - right))) / TAGS.size
    assert loss("cross-entropy", mass=targets, smoothing=0.1, task="multilabel") == pytest.approx(expected, rel=1e-5)
    found = measured(targets, objective)
    for name, score, predicted in ("tag_ap", sk.average_precision_score, p), ("tag_f1", sk.f1_score, p > 0.5):
        own = [score(truth[:, k], predicted[:, k], sample_weight=weights[:, k]) for k in range(7)]
        np.testing.assert_allclose(found[name], own, rtol=1e-5)
    assert not objective.assess(np.where(known, TAGS, 0.9), labels).wrongness.any()


def test_the_tags_cross_entropy_is_scikit_learns_log_loss():
    expected = sk.log_loss(TAGS.ravel(), expit(SCORES).ravel())
    assert loss("cross-entropy", mass=TAGS, task="multilabel") == pytest.approx(expected, rel=1e-5)


def test_smoothing_gives_each_tag_a_share_of_the_other_answer():
    right = np.where(TAGS, expit(SCORES), 1 - expit(SCORES))
    smoothed = -np.mean(0.9 * np.log(right) + 0.1 * np.log(1 - right))
    assert loss("cross-entropy", mass=TAGS, smoothing=0.1, task="multilabel") == pytest.approx(smoothed, rel=1e-5)


def test_the_tags_focal_loss_follows_its_formula():
    right = np.where(TAGS, expit(SCORES), 1 - expit(SCORES))
    expected = -np.mean((1 - right) ** 2 * np.log(right))
    assert loss("focal", mass=TAGS, task="multilabel") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_real_numbers_are_learnt_standardised_and_scored_in_their_own_units(scale):
    labels = (scale * (np.arange(1, 8) * (TAGS + P) + 5)).astype(np.float32)
    objective = Regression(NAMES, "mse").fitted_to(labels)
    targets = objective.targets(labels)
    np.testing.assert_allclose([targets.mean(0), targets.std(0)], [[0] * 7, [1] * 7], atol=1e-5)
    found, predicted = measured(targets, objective), SCORES * labels.std(0, dtype=float) + labels.mean(0, dtype=float)
    expected = [score(labels, predicted) for score in (sk.mean_absolute_error, sk.root_mean_squared_error, sk.r2_score)]
    np.testing.assert_allclose([found["mae"], found["rmse"], found["r2"]], expected, rtol=1e-5)


def test_the_auc_of_two_passes_is_scikit_learns_with_ties_and_an_absent_class():
    objective, logits, labels = Classification(NAMES, "cross-entropy"), np.tile(SCORES[:20], (3, 1)), LABELS % 6
    targets = objective.targets(labels)
    (auc,) = objective.second_pass(objective.kept(logits, targets), labels)
    expected = np.mean([sk.roc_auc_score(labels == k, objective.predict(logits)[:, k]) for k in range(6)])
    assert auc.measure((logits,), (targets,)).mean() == pytest.approx(expected, rel=1e-12)


def test_a_huge_confusion_matrix_lists_its_cells():
    rows = np.array([[9999, 1, 5], [9999, 1, 5], [0, 1, 0]])
    found = Classification(list(map(str, range(10_000))), "cross-entropy").metric("confusion").summarize(rows)
    assert found == {"shape": [10_000, 10_000], "cells": [[0, 0, 1], [9999, 5, 2]]}


def test_grades_that_are_unevenly_spaced_get_a_note():
    assert [len(Ordinal(names.split(), "mse").notes()) for names in ("1 2 10", "10 20 30", "low high")] == [1, 0, 0]


def test_cross_entropy_in_numpy_equals_mxnets_autograd():
    random, objective = np.random.default_rng(0), Classification(list("abcde"), "cross-entropy")
    logits = (random.normal(size=(9, 5)) * np.geomspace(1, 300, 9)[:, None]).astype(np.float32)
    targets = random.uniform(size=(9, 5)).astype(np.float32)
    expected = Criterion.losses_and_gradients(objective, logits, targets)
    np.testing.assert_allclose(expected[0], objective.losses_of(mx.nd.array(logits), mx.nd.array(targets)).asnumpy())
    for ours, theirs in zip(objective.losses_and_gradients(logits, targets), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
