"""When `fit` fine-tunes, and when it ends on its probe instead."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import log_of, number_after, outcome, weights

import resattn

pytestmark = pytest.mark.usefixtures("own_feature_cache")


@pytest.mark.learns
def test_a_budget_buys_fine_tuning_only_where_it_pays(cli, tiny_backbone, random):
    """The backbone knows colours, and these classes differ in the direction of their stripes."""
    for number in range(150):
        stripes = 128 + 50 * np.sin(np.arange(16) * 1.5 + random.uniform(0, 7)) + random.normal(0, 30, (16, 16))
        Path("stripes", str(number % 2)).mkdir(parents=True, exist_ok=True)
        pixels = (stripes.T if number % 2 else stripes)[..., None] + random.normal(0, 35, 3)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"stripes/{number % 2}/{number}.png")
    common = ["stripes", "--init-from", tiny_backbone, "--probe", 3]
    assert "one epoch needs" in cli("fit", *common, "--budget", 1e-6, "--save-dir", "poor").out
    assert "No fine-tuning: " in cli("fit", *common, "--budget", 99, "--lr", 2e-8, "--save-dir", "idle").out
    assert "Fine-tuning for " in cli("fit", *common, "--budget", 99, "--lr", 0.01, "--save-dir", "tuned").out
    moved = [
        not np.array_equal(
            weights(f"{run}/last")["features.2.weight"], weights(tiny_backbone / "best")["features.2.weight"]
        )
        for run in ("idle", "tuned")
    ]
    assert moved == [False, True] and "lr=0.01 " in log_of("tuned")


@pytest.mark.learns
def test_fit_ends_on_the_probe_where_fine_tuning_collapses(cli, shapes, tiny_backbone, monkeypatch):
    ruinous = [
        "fit",
        shapes,
        "--init-from",
        tiny_backbone,
        "--new-head",
        "--epochs",
        1,
        "--optimizer",
        "sgd",
        "--lr",
        30,
    ]
    probe = resattn.fit(shapes, init_from=tiny_backbone, new_head=True)
    printed = cli(*ruinous, "--save-dir", "in_the_trial").out
    tuned = number_after("No fine-tuning: it reached accuracy ", printed)
    assert number_after("On the same images, the probe has accuracy ", printed) > max(tuned, 0.9)
    monkeypatch.setattr("resattn.autofit.fine_tuning.FineTuning._pays", lambda *_: True)
    assert "Fine-tuning failed on the full set" in cli(*ruinous, "--save-dir", "at_the_end").out
    assert outcome("in_the_trial")["last"] == outcome("at_the_end")["last"] == outcome(probe)["last"]


@pytest.mark.learns
def test_fit_ends_on_the_probe_where_fine_tuning_diverges(cli, shapes, tiny_backbone):
    printed = cli("fit", shapes, "--init-from", tiny_backbone, "--epochs", 2, "--lr", 1e30, "--clip-norm", 0).out
    assert "No fine-tuning: it diverged" in printed
    assert number_after("Score on 31 validation images: accuracy ", printed) == 1
