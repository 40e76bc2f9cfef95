"""Groups of runs side by side: their means, their curves with bands, and their stages' responses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from resattn.curves.history import History
from resattn.curves.intervals import estimate
from resattn.plots.canvas import COLOURS, new_figure, save, short, styled

_MARKERS, _LINES = "osD^v", ("-", "--", ":")


@dataclass(frozen=True)
class SeedGroup:
    """One group. Each field has an entry for each of its runs."""

    name: str
    values: Sequence[float]
    histories: Sequence[History]
    responses: Sequence[Sequence[float]] = ()  # one for each stage, if they were measured


@styled
def draw_groups(groups: Sequence[SeedGroup], metric: str, by: str, path: Path, split: str = "validation") -> None:
    """`by` is `epoch`, `time` or `share`. A curve of single points would only repeat the means, and is left out."""
    keys = dict.fromkeys([groups[0].histories[0].key_of(metric), "train_loss"])
    curves = [key for key in keys if any(len(group.histories[0].series(key)) > 1 for group in groups)]
    has_responses = any(group.responses for group in groups)
    count = 1 + len(curves) + has_responses
    figure = new_figure(1.2 + 3.6 * count, max(3.4, 1 + 0.24 * len(groups)))
    panels = figure.subplots(1, count, squeeze=False)[0]
    for row, group in enumerate(groups):
        style = {"color": COLOURS[row % len(COLOURS)], "marker": _MARKERS[row % len(_MARKERS)], "markersize": 5}
        mean, margin = estimate(group.values)
        panels[0].plot(group.values, [row] * len(group.values), "|", color="grey")
        panels[0].errorbar(mean, row, xerr=margin, capsize=2, **style)
        style["linestyle"] = _LINES[row // len(COLOURS) % len(_LINES)]
        for axes, key in zip(panels[1:], curves, strict=False):
            _band(axes, *_aligned(group.histories, key, by), style)
        if group.responses:
            _band(panels[-1], np.arange(len(group.responses[0])) + 1, np.array(group.responses), style)
    panels[0].set_yticks(range(len(groups)), [short(group.name, 32) for group in groups])
    panels[0].set(title=f"{split} {metric}", xlabel="mean, 95% interval, and each seed", ylim=(len(groups) - 0.5, -0.5))
    for axes, key in zip(panels[1:], curves, strict=False):
        title = key.replace("val_", "validation ", 1).replace("train_", "training ", 1)
        axes.set(title=title, xlabel={"epoch": "epochs", "time": "seconds", "share": "fraction of the run"}[by])
    if has_responses:
        panels[-1].set(title="mean absolute response", xlabel="stage", yscale="log", xticks=[1, 2, 3])
        panels[-1].yaxis.set_major_formatter("{x:g}")  # the default writes TeX, which our figures show as it stands
        panels[-1].yaxis.set_minor_formatter("")
    for axes in panels:
        axes.grid(alpha=0.25)
    if count > 1:
        figure.supxlabel("Lines are means over the seeds, and bands reach from the lowest seed to the highest.", size=8)
    save(figure, path, "compare")


def _aligned(histories: Sequence[History], key: str, by: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which every seed has a value: their x values, and [seeds, steps]."""
    by_step = [{point["step"]: point for point in history.series(key)} for history in histories]
    steps = sorted(set.intersection(*map(set, by_step)))

    def table(name: str) -> np.ndarray:
        return np.array([[points[step][name] for step in steps] for points in by_step], float)

    x = table("run_time" if by == "time" else "epochs_done").mean(axis=0)
    length = max(history.points[-1]["epochs_done"] for history in histories) if by == "share" else 1
    return x / (length or 1), table(key)


def _band(axes: Axes, x: np.ndarray, values: np.ndarray, style: dict[str, Any]) -> None:
    axes.fill_between(x, values.min(axis=0), values.max(axis=0), color=style["color"], alpha=0.2, linewidth=0)
    axes.plot(x, values.mean(axis=0), markevery=max(1, len(x) // 6), linewidth=1.2, **style)
