"""What a program's own task may bring to the loop."""

from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from support import log_of, outcome, records, weights
from workers.problem import make_net, make_task

from resattn.library import Batch, Cluster, EngineError, Metric, Settings, fit

SHORT = Settings(epochs=2, tensorboard=False, device="cpu")


def fit_with(folder, settings=SHORT, seed=0, **changes):
    cluster = Cluster(mx.cpu())
    return fit(replace(make_task(make_net(seed=seed), cluster), **changes), replace(settings, save_dir=folder), cluster)


def test_a_tasks_targets_may_be_a_dict():
    task = make_task(make_net(), Cluster(mx.cpu()))

    def named(batches):
        return [Batch(batch.inputs, {"class": batch.targets[0]}) for batch in batches]

    fit_with("tuple", loss=task.val_loss)
    fit_with(
        "dict",
        loss=lambda outputs, targets, progress: task.val_loss(outputs, [targets["class"]], progress),
        val_loss=None,
        metrics=[Metric("wrong", lambda outputs, targets: outputs[0].argmax(1) != targets["class"].argmax(1), False)],
        train_batches=lambda *place: named(task.train_batches(*place)),
        val_batches=lambda: named(task.val_batches()),
    )
    assert outcome("dict")["last"] == outcome("tuple")["last"]
    assert records("dict")[-1]["val_wrong"] == pytest.approx(1 - records("tuple")[-1]["val_accuracy"])
    assert records("dict")[-1]["better"] == {"loss": "lower", "wrong": "lower"}


def test_a_task_may_bring_its_optimizer_and_schedule():
    fit_with("ours", replace(SHORT, optimizer="rmsprop", lr=0.01, weight_decay=0, schedule="constant", warmup_epochs=0))
    own = {"optimizer": mx.optimizer.RMSProp, "schedule": lambda progress: 0.5}
    fit_with("own", replace(SHORT, lr=0.02), **own)
    np.testing.assert_allclose(weights("own/last")["0.weight"], weights("ours/last")["0.weight"], atol=1e-6)


@pytest.mark.parametrize("option", [{"momentum": 0.5}, {"warmup_epochs": 1}], ids=str)
def test_an_option_of_the_optimizer_or_schedule_that_the_task_replaces_is_refused(option):
    with pytest.raises(EngineError, match="has no effect, since this program has its own"):
        fit_with("refused", replace(SHORT, **option), optimizer=mx.optimizer.RMSProp, schedule=lambda progress: 0.5)


@pytest.mark.learns
def test_a_task_starts_from_a_checkpoint_and_validates_before_its_first_step():
    fit_with("first", replace(SHORT, monitor="loss"))
    result = fit_with(
        "second", replace(SHORT, init_from="first", val_first=True, monitor="loss", lr=30, warmup_epochs=0), seed=1
    )
    before = records("second")[0]
    assert (before["step"], before["val_loss"]) == (0, min(record["val_loss"] for record in records("first")))
    assert result.best == before["val_loss"] and Path("second/best").resolve().name == "epoch-0000"
    assert "Before the first step: val accuracy: " in log_of("second")
