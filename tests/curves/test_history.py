"""Reading the logs of the 2019 script, of ours and of other programs."""

from pathlib import Path

import pytest
from epoch_logs import history_of, old_line

from resattn.curves.history import read_history


def gluoncv_log(*train):
    return "Namespace(lr=0.1)\n" + "".join(
        f"[Epoch {n}] train={t} val=0.{n + 5} loss=1.9 time: 45.404497\n" for n, t in enumerate(train)
    )


@pytest.mark.parametrize(
    ("name", "text", "has_train_accuracy"),
    [
        ("a_Vanilla_1.log", old_line(0) + old_line(1) + old_line(2)[:-3], True),
        ("a_MixUP_1.log", old_line(0) + old_line(1), False),
        ("renamed.log", old_line(0, 2.5) + old_line(1, 2.1).strip(), False),
        ("ours_MixUP_1.log", "Options: seed=0 mix_up=1\n" + old_line(0) + old_line(1), True),
        ("gluoncv.log", gluoncv_log(0.46, 0.65) + "[Epoch 2] train=0.7 val=0.7 loss=1.1 time: 4", True),
        ("renamed_too.log", gluoncv_log(0.224, 0.203), False),
    ],
)
def test_logs_whole_or_cut_are_read_and_an_rmse_is_never_an_accuracy(name, text, has_train_accuracy):
    Path(name).write_text(text)
    history = read_history(Path(name))
    assert [point["epoch"] for point in history.points] == [0, 1]
    assert bool(history.series("train_accuracy")) == has_train_accuracy != bool(history.notes)


def test_the_older_2019_log_has_no_speed_or_rate():
    line = "[Epoch 3] train metric: 0.512000, train loss: 1.402000 | val accuracy: 0.601200, val loss: 1.130000, time: 41.0"
    (point,) = history_of(f"Batch size: 64 Num GPU: 1\n{line}").points
    expected = {"train_accuracy": 0.512, "train_loss": 1.402, "val_accuracy": 0.6012, "val_loss": 1.13}
    assert point == {"epoch": 3, **expected, "time": 41, "run_time": 41}


OTHER_LOGS = {
    "gluoncv-imagenet": "Epoch[{n}] Batch [49]\tSpeed: 9.1 samples/sec\taccuracy=0.010000\tlr=0.100000\n"
    "[Epoch {n}] training: accuracy={t:f}\n[Epoch {n}] speed: 1200 samples/sec\ttime cost: 1000.000000\n"
    "[Epoch {n}] validation: err-top1={e:f} err-top5=0.010000",
    "gluoncv-tutorial": "[Epoch {n}] Train-acc: {t:.3f}, loss: 1.200 | Val-acc: {v:.3f} | time: 3.1",
    "gluoncv-estimator": "[Epoch {n}] training: accuracy={t}\n[Epoch {n}] validation: top1={v} top5=0.99\n"
    "[Epoch {n}] Current best top-1: 0.01 vs previous 0.02, saved to x",
    "mxnet-fit": "INFO:root:Epoch[{n}] Batch [0-20]\tSpeed: 5.00 samples/sec\taccuracy=0.01\n"
    "INFO:root:Epoch[{n}] Train-accuracy={t}\nINFO:root:Epoch[{n}] Time cost=3.2\n"
    "INFO:root:Epoch[{n}] Validation-accuracy={v}\nINFO:root:Epoch[{n}] Validation-top_k_accuracy_5=0.99",
    "keras": "Epoch {n}/3\n 7/50 [=>...] - ETA: 1s - loss: 2.1 - accuracy: 0.01\r"
    "\x1b[1m50/50\x1b[0m [====] - 2s 4ms/step - loss: 1.2 - accuracy: {t} - val_loss: 1.3 - val_accuracy: {v}\n"
    "Epoch {n}: val_accuracy improved from 0.01 to 0.02, saving model",
    "phases": "Epoch {n}/3\n----------\ntrain Loss: 0.5100 Acc: {t:.4f}\nval Loss: 0.4100 Acc: {v:.4f}\n"
    "Best val Acc: 0.99",
    "per-cent": "2021-03-04 10:11:12,345 Epoch: {n} | Train Loss: 0.3 | Train Acc: {t:.1%} | Test Acc: {v:.1%}",
    "per-cent-unmarked": '{{"train_acc1": {t100}, "test_acc1": {v100}, "test_acc5": 99.0, "epoch": {n}}}',
    "counts": "Train Epoch: {n} [640/60000 (1%)]\tLoss: 2.3\nepoch {n}, train acc {t}\n"
    "Test set: Average loss: 0.1, Accuracy: {v100:.0f}/100 (1%)",
    "suffixes": "epoch={n} acc_val={v} acc_train={t} best_val_acc=0.99",
}


@pytest.mark.parametrize("layout", OTHER_LOGS)
def test_other_programs_logs_give_their_accuracies(layout):
    expected = [(1, 0.05, 0.25), (2, 0.125, 0.5), (3, 0.25, 0.75)]
    epochs = [OTHER_LOGS[layout].format(n=n, t=t, v=v, e=1 - v, t100=100 * t, v100=100 * v) for n, t, v in expected]
    history = history_of("Namespace(resume_epoch=0, epoch=9, lr=0.1)\n" + "\n".join(epochs))
    assert [(point["epoch"], point["train_accuracy"], point["val_accuracy"]) for point in history.points] == expected
    assert history.headline == "accuracy" and not history.notes


def test_a_restart_undoes_the_epochs_that_it_repeats():
    points = history_of("".join(map(old_line, (0, 1, 2))) + old_line(1, train=0.625)).points
    assert [(point["epoch"], point["train_accuracy"]) for point in points] == [(0, 0.5), (1, 0.625)]
