"""Several runs' curves side by side."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from resattn.base.errors import EngineError
from resattn.base.spelling import suggestion
from resattn.curves.history import MASK_STATISTIC, History
from resattn.plots.canvas import COLOURS, new_figure, save, styled

_TITLES = {"lr": "learning rate", "speed": "samples a second"}
_MARKERS = "osD^v"
_LINEAR_RANGE = 30  # beyond this ratio, a linear axis flattens the end of training


def choose_panels(histories: Sequence[History], wanted: Sequence[str]) -> list[str]:
    keys = [key for history in histories for key in history.measured()]
    known = list(dict.fromkeys([*keys, *(key.partition("_")[2] for key in keys if key.startswith(("train_", "val_")))]))
    wanted = [next((each for each in known if each.lower() == name.lower()), name) for name in wanted]
    for name in wanted:
        if keys and name not in known:
            hint = suggestion(name, known) or f"; they have {', '.join(dict.fromkeys(keys))}"
            raise EngineError(f"--metric {name}: no run has it{hint}")
    usual = dict.fromkeys([*(history.headline for history in histories), "loss", "lr", "speed"])
    masks = [name for name in known if re.fullmatch(MASK_STATISTIC, name)]
    return list(wanted) or [name for name in (*usual, *masks) if name in known or not keys]


@styled
def draw_curves(histories: Sequence[History], panels: Sequence[str], by_time: bool, path: Path) -> None:
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = new_figure(max(5 * columns, 7), 3 * rows + 0.2 * len(histories) + 0.3)
    untimed = [each.name for each in histories if each.points and not each.series("run_time")]
    if by_time and untimed:
        raise EngineError(f"{untimed[0]}: the log gives no times; draw it without --by time")
    longest = max((point["run_time"] for history in histories for point in history.series("run_time")), default=0)
    unit, seconds = _time_unit(longest)
    styles: list[dict[str, Any]] = [
        {"color": COLOURS[n % len(COLOURS)], "marker": _MARKERS[n % len(_MARKERS)], "markersize": 4}
        for n in range(len(histories))
    ]
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(
            rows, columns, number, title=_TITLES.get(panel, panel), xlabel=unit if by_time else "epoch"
        )
        axes.grid(alpha=0.25)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=not by_time, steps=[1, 2, 5, 10]))
        for history, style in zip(histories, styles, strict=True):
            for key in f"train_{panel}", f"val_{panel}", panel:
                points = [point for point in history.series(key) if "run_time" in point or not by_time]
                x = [point["run_time"] / seconds if by_time else point["epoch"] for point in points]
                line_style: dict[str, Any] = (
                    {"linestyle": "--", "linewidth": 1, "markerfacecolor": "none"} if key.startswith("train_") else {}
                )
                axes.plot(
                    x, [point[key] for point in points], markevery=max(1, len(points) // 12), **style, **line_style
                )
        if any(history.lower_is_better(panel) for history in histories) and _spans_magnitudes(axes.lines):
            axes.set_yscale("log", nonpositive="mask")
            axes.yaxis.set_major_formatter("{x:g}")  # the default writes TeX, which our figures show as it stands
            axes.yaxis.set_minor_formatter("")
        if panel == "speed":
            axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    handles = [Line2D([], [], **style) for style in styles] + [
        Line2D([], [], color="grey", linestyle="--", linewidth=1)
    ]
    labels = [*(history.name for history in histories), "dashed: training; solid: validation"]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    save(figure, path, "curves")


def _time_unit(longest_seconds: float) -> tuple[str, int]:
    if longest_seconds > 7200:
        return "hours", 3600
    return ("minutes", 60) if longest_seconds > 180 else ("seconds", 1)


def _spans_magnitudes(lines: Sequence[Line2D]) -> bool:
    values = np.concatenate([np.asarray(line.get_ydata(), float) for line in lines])
    values = values[np.isfinite(values) & (values != 0)]
    return len(values) > 0 and values.min() > 0 and values.max() > _LINEAR_RANGE * values.min()
