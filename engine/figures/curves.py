"""Several runs' curves side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from engine.config.option import suggestion
from engine.errors import EngineError
from engine.figures.canvas import COLOURS, new_figure, save
from engine.figures.logs import History

_TITLES = {"lr": "learning rate", "speed": "samples a second"}
_MARKERS = "osD^v"


def choose_panels(histories: Sequence[History], wanted: Sequence[str]) -> list[str]:
    keys = [key for history in histories for key in history.measured()]
    known = list(dict.fromkeys([*keys, *(key.partition("_")[2] for key in keys if key.startswith(("train_", "val_")))]))
    for name in wanted:
        if keys and name not in known:
            hint = suggestion(name, known) or f"; they have {', '.join(dict.fromkeys(keys))}"
            raise EngineError(f"--metric {name}: no run has it{hint}")
    return list(wanted) or [name for name in (headline(histories), "loss", "lr", "speed") if name in known or not keys]


def headline(histories: Sequence[History]) -> str:
    """Accuracy, or whatever else a program's own task validates by."""
    measured = (key[4:] for history in histories for key in history.measured() if key.startswith("val_"))
    return next((name for name in measured if name != "loss"), "accuracy")


def draw_curves(histories: Sequence[History], panels: Sequence[str], by_time: bool, path: Path) -> None:
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = new_figure(max(5 * columns, 7), 3 * rows + 0.2 * len(histories) + 0.3)
    longest = max((point["run_time"] for history in histories for point in history.points), default=0)
    unit, seconds = ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 180 else ("seconds", 1)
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
                points = history.series(key)
                along = [point["run_time"] / seconds if by_time else point["epoch"] for point in points]
                look: dict[str, Any] = (
                    {"linestyle": "--", "linewidth": 1, "markerfacecolor": "none"} if key.startswith("train_") else {}
                )
                axes.plot(along, [point[key] for point in points], markevery=max(1, len(points) // 12), **style, **look)
        if panel == "speed":
            axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    handles = [Line2D([], [], **style) for style in styles] + [
        Line2D([], [], color="grey", linestyle="--", linewidth=1)
    ]
    labels = [*(history.name for history in histories), "dashed: training; solid: validation"]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    save(figure, path)
