"""Optimizers, the EMA and buckets, against NumPy and Gluon."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from updating import INPUTS, NAG, START, feed, flat, line, step, trained

from resattn.base.errors import EngineError
from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.net.units import chain
from resattn.optim import buckets
from resattn.optim.optimizers import make_optimizer, orthogonalize
from resattn.optim.updater import Updater


def by_hand(rule):
    """`rule(w, gradient, t, state)` gives the next weights; all of them are returned."""
    path, state = [np.concatenate([START["weight"][0], START["bias"]])], {"m": 0, "v": 0}
    for t, x in enumerate(INPUTS, 1):
        rows = np.column_stack([x, np.ones(4)])
        path.append(rule(path[-1], 2 * rows.T @ (rows @ path[-1]) / 4, t, state))
    return path


def nesterov(w, g, t, state, decay=0.01):
    moved = w - 0.1 * (g + decay * w + 0.8 * (0.8 * state["m"] + g + decay * w))
    state["m"] = 0.8 * state["m"] + g + decay * moved  # MXNet's operator decays the moved weights here
    return moved


def heavy_ball(w, g, t, state):
    state["m"] = 0.8 * state["m"] + g + 0.01 * w
    return w - 0.1 * state["m"]


def adam_step(g, t, state):
    state["m"], state["v"] = 0.7 * state["m"] + 0.3 * g, 0.95 * state["v"] + 0.05 * g**2
    return 0.1 * state["m"] / (1 - 0.7**t) / np.sqrt(state["v"] / (1 - 0.95**t))


ADAM = {"betas": (0.7, 0.95), "weight_decay": 0.5}


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        (NAG, nesterov),
        ({**NAG, "optimizer": "sgd"}, heavy_ball),
        ({**NAG, "optimizer": "muon"}, nesterov),
        ({**NAG, "accumulate": 2}, nesterov),
        ({**NAG, "no_wd": True}, lambda *step: nesterov(*step, decay=np.array([0.01, 0.01, 0.01, 0]))),
        ({**NAG, "clip_norm": 0.5}, lambda w, g, *rest: nesterov(w, g * min(1, 0.5 / np.linalg.norm(g)), *rest)),
        ({"momentum": 0, "weight_decay": 0}, lambda w, g, *_: w - 0.1 * g),
        ({**ADAM, "optimizer": "adam"}, lambda w, g, *rest: w - adam_step(g + 0.5 * w, *rest)),
        ({**ADAM, "optimizer": "adamw"}, lambda w, g, *rest: w * 0.95 - adam_step(g, *rest)),
    ],
)
def test_updates_equal_numpys(options, rule):
    np.testing.assert_allclose(flat(trained(**options)[0]), by_hand(rule)[-1], atol=2e-5)


def test_the_ema_is_shown_for_a_while_and_changes_no_weight():
    path = by_hand(nesterov)
    average = path[0]
    for t, w in enumerate(path[1:], 1):
        average = average + (1 - min(0.2, t / (t + 9))) * (w - average)
    net, updater = trained(**NAG, ema=0.2)
    with updater.eval_weights():
        np.testing.assert_allclose(flat(net), average, atol=1e-5)
    np.testing.assert_allclose(flat(net), path[-1], atol=1e-5)


OWN_OPTIMIZERS = {
    "sgd": {},
    "signum": {},
    "ftml": {},
    "lars": {"momentum": 0.9, "eta": 0.5, "momentum_correction": True},
    "lamb": {"wd": 0.1},
    "dcasgd": {},
    "adagrad": {},
    "rmsprop": {"centered": True},
    "adadelta": {},
    "ftrl": {},
    "adamax": {},
    "nadam": {},
}


@pytest.mark.parametrize("name", OWN_OPTIMIZERS)
def test_a_users_optimizer_acts_as_under_gluons_trainer_and_is_restored_into_a_used_updater(name):
    def make():
        return mx.optimizer.create(name, learning_rate=0.1, **OWN_OPTIMIZERS[name])

    expected, plain = line(), make()
    plain.idx2name = {0: "weight", 1: "bias"}
    trainer = mx.gluon.Trainer([expected.weight, expected.bias], plain)
    updater = Updater(net := line(), Settings(), Cluster(mx.cpu()), make_optimizer=make)
    for number, x in enumerate(INPUTS):
        trainer.set_learning_rate(lr := 0.1 / (number + 1))
        with mx.autograd.record():
            losses = expected(mx.nd.array(x)).square()
        losses.backward()
        trainer.step(len(x))
        saved = updater.shared_state()
        for inputs in 3 * x, x:  # the first is forgotten
            updater.restore(saved, {})
            feed(net, updater, inputs)
            step(updater, lr)
    np.testing.assert_allclose(flat(net), flat(expected), rtol=1e-5)


def test_an_optimizer_that_cannot_serve_is_refused():
    def updater(**options):
        return Updater(line(), Settings(), Cluster(mx.cpu()), make_optimizer=lambda: mx.optimizer.Adam(**options))

    with pytest.raises(EngineError, match="another optimizer's state"):
        updater().restore(trained()[1].shared_state(), {})
    with pytest.raises(EngineError, match="has an lr_scheduler"):
        updater(lr_scheduler=mx.lr_scheduler.FactorScheduler(5))


def test_stored_state_does_not_depend_on_the_buckets(monkeypatch):
    _, first = trained(optimizer="adam", ema=0.5)
    monkeypatch.setattr(buckets, "BUCKET_ELEMENTS", 1)
    net = line()
    second = Updater(net, Settings(optimizer="adam", ema=0.5), Cluster(mx.cpu()))
    second.restore(first.shared_state(), {})
    assert (len(first._buckets), len(second._buckets)) == (1, 2)
    np.testing.assert_equal(second.shared_state(), first.shared_state())


def test_an_update_reaches_filters_that_onednn_has_rearranged():
    net, x = nn.Conv2D(32, 3, in_channels=32), mx.nd.random.normal(shape=(2, 32, 5, 5))
    net.initialize()
    updater, before = Updater(net, Settings(momentum=0, weight_decay=0), Cluster(mx.cpu())), flat(net)
    feed(net, updater, x.asnumpy())
    gradient = np.concatenate([net.weight.grad().asnumpy().ravel(), net.bias.grad().asnumpy()])
    net(x).wait_to_read()  # in predicting, it lays the filters out in place
    step(updater, 0.1)
    np.testing.assert_allclose(flat(net), before - 0.1 * gradient, atol=1e-6)


def test_layer_decay_slows_each_layer_with_its_batchnorm():
    def moves(decay):
        mx.random.seed(0)
        first, second = nn.Dense(4, in_units=3, use_bias=False), nn.Dense(4, in_units=4)
        net = chain(first, nn.BatchNorm(in_channels=4), second, nn.Dense(1, in_units=4))
        net.initialize(mx.init.Uniform(1))
        watched = [first.weight, net[1].gamma, second.weight, second.bias, net[3].weight, net[3].bias]
        before = [parameter.data().copy() for parameter in watched]
        updater = Updater(net, Settings(layer_decay=decay), Cluster(mx.cpu()))
        feed(net, updater, INPUTS[0])
        step(updater, 0.1)
        return np.array([(now.data() - was).norm().asscalar() for now, was in zip(watched, before, strict=True)])

    np.testing.assert_allclose(moves(0.5) / moves(1), [0.25, 0.25, 0.5, 0.5, 1, 1], rtol=1e-2)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape, random):
    u, values, v = np.linalg.svd(random.normal(size=shape), full_matrices=False)
    values /= np.linalg.norm(values)
    result = orthogonalize(mx.nd.array(u * values @ v)).asnumpy()
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(result, u * values @ v, atol=1e-4)
    assert np.all(np.abs(values - 1) < 0.35)


def test_muon_steps_normalised_filters_along_their_orthogonal_momentum(random):
    net = nn.Conv2D(2, 2, in_channels=2, use_bias=False)
    net.initialize()
    updater = Updater(net, Settings(optimizer="muon", lr=0.5, muon_lr=0.2, muon_momentum=0.7), Cluster(mx.cpu()))
    w, momentum = net.weight.data().asnumpy().reshape(2, 8), 0
    for _ in range(2):
        feed(net, updater, random.normal(size=(3, 2, 4, 4)))
        gradient = net.weight.grad().asnumpy().reshape(2, 8)
        step(updater, 0.25)
        momentum = 0.7 * momentum + gradient
        w = w * np.sqrt(2) / np.linalg.norm(w) - 0.1 * orthogonalize(mx.nd.array(gradient + 0.7 * momentum)).asnumpy()
    np.testing.assert_allclose(flat(net), w.ravel(), atol=1e-5)


def test_the_2019_weight_decay_is_one_nth_of_ours():
    assert make_optimizer(Settings(legacy_scaling=True), [], workers=8).wd == pytest.approx(8e-4)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_branch_that_a_step_skips_has_no_gradient_in_it(accumulate):
    net = chain(line(), line())
    updater = Updater(net, Settings(momentum=0, weight_decay=0, accumulate=accumulate), Cluster(mx.cpu()))
    for branch in net:
        for _ in range(accumulate):
            feed(branch, updater, INPUTS[0])
        step(updater, 0.1)
    assert flat(net[0]).tolist() == flat(net[1]).tolist() != flat(line()).tolist()
