"""Real numbers as targets."""

from pathlib import Path

import pytest
from support import save_photos


def write_times(start, step):
    save_photos(*(f"in/{n}.jpg" for n in range(4)))
    Path("t.csv").write_text("file,time\n" + "".join(f"in/{n}.jpg,{start + n * step}\n" for n in range(4)))


@pytest.mark.parametrize(
    ("start", "step", "remedy"), [(1700000000, 7, "subtract 1700000000 from"), (1e-50, 1e-50, "a smaller unit")]
)
def test_real_targets_that_float32_would_blur_are_refused(refusal, start, step, remedy):
    write_times(start, step)
    message = refusal("im2rec", "set", "t.csv", "--task", "regression")
    assert "t.csv: float32" in message and "would blur time" in message and remedy in message


def test_large_targets_that_lie_far_apart_are_packed(cli):
    write_times(1700000000, 86400)
    assert "Packed 4 train images" in cli("im2rec", "set", "t.csv", "--task", "regression", "-j", 1).out
