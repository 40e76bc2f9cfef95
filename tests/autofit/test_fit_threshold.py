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


@pytest.mark.learns
def test_fit_sets_it_out_of_fold_for_a_probe_and_on_validation_after_fine_tuning(
    cli, plain_run, new_images, shapes, monkeypatch
):
    write_shapes(Path("photos/train"), [120, 120, 120], seed=11)
    write_shapes(Path("photos/val"), [8, 8, 8], seed=12)

    def fit(folder, *flags, source="photos"):
        return cli("fit", source, "--init-from", "run", "--new-head", "--save-dir", folder, *flags).out

    plain_run()
    assert "20% of images like the 360 held-out" in fit("probe", "--unknown-fraction", 0.2)
    probe = resattn.load("probe")
    assert 0.1 < probe.unknown(new_images / "new").mean() < 0.3 and probe.unknown(new_images / "stripes").all()
    with monkeypatch.context() as patch:
        patch.setattr("resattn.autofit.fine_tuning.FineTuning._pays", lambda *_: True)
        assert "5% of images like the 24 held-out" in fit("tuned", "--epochs", 1, "--lr", 0.001)
    assert "like the 31 held-out" in fit("seen", source=shapes)  # the first weights were trained on these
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
