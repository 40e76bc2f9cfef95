"""The threshold for unknown images that `fit` sets."""

import itertools
import shlex
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from support import write_shapes

import resattn
from resattn.autofit.fine_tuning import Trial
from resattn.launch.protocol import STOPPED

pytestmark = pytest.mark.usefixtures("own_feature_cache")


@pytest.fixture
def fit(cli, plain_run):
    write_shapes(Path("photos/train"), [120, 120, 120], seed=11)
    write_shapes(Path("photos/val"), [8, 8, 8], seed=12)
    start = "--init-from", plain_run(), "--new-head"
    return lambda folder, *flags, source="photos": cli("fit", source, *start, "--save-dir", folder, *flags).out


@pytest.mark.learns
def test_a_probes_threshold_is_set_out_of_fold(fit, new_images):
    assert "20% of images like the 360 that set it" in fit("probe", "--unknown-fraction", 0.2)
    probe = resattn.load("probe")
    assert 0.1 < probe.unknown(new_images / "new").mean() < 0.3 and probe.unknown(new_images / "stripes").all()


def test_after_fine_tuning_it_is_set_on_the_validation_images(fit, monkeypatch):
    monkeypatch.setattr("resattn.autofit.fine_tuning.FineTuning._pays", lambda *_: True)
    assert " 5% of images like the 24 that set it" in fit("tuned", "--epochs", 1, "--lr", 0.001)


def test_it_is_not_set_on_images_that_the_first_weights_were_trained_on(fit, shapes):
    assert "like the 31 that set it" in fit("seen", source=shapes)


def test_too_few_images_or_a_fraction_of_zero_leave_no_threshold(fit):
    assert "flagging 0.1% takes 999" in fit("few", "--unknown-fraction", 0.001)
    resattn.fit("photos", init_from="run", save_dir="off", unknown_fraction=0)
    assert resattn.load("few").detector is None and resattn.load("off").detector is None


def test_a_stopped_fit_advises_a_command_that_goes_on_and_sets_the_threshold(cli, shapes, tiny_backbone, monkeypatch):
    calls = itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(
            "resattn.autofit.fine_tuning.FineTuning.trial_that_pays",
            lambda self: Trial({"epochs": 2, "lr": 1e-4}, np.zeros(96, bool), 2, self._chosen.logits),
        )
        patch.setattr("resattn.loop.run._catching_signals", lambda: nullcontext(lambda: next(calls) > 1))
        printed = cli("fit", shapes, "--init-from", tiny_backbone, status=STOPPED).out
    program, *command = shlex.split(printed.rpartition("To go on, run: ")[2])
    assert program == "resattn" and "Unknown images: the threshold flags about 5%" in cli(*command).out
    assert resattn.load(command[-1]).detector.fraction == 0.05
