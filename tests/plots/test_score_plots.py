"""The figures that the plots of a score come with."""

from pathlib import Path

import numpy as np
import pytest

from resattn.plots.score_plots import draw_calibration


def test_the_calibration_error_weighs_each_bin_by_its_cases():
    probabilities, came_true = np.array([0.92, 0.98, 1.0, 0.25]), np.array([True, False, True, True])
    assert draw_calibration(probabilities, came_true, Path("c.svg")) == pytest.approx((0.9 + 0.75) / 4)
