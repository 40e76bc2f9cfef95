"""Draw and compare runs: our logs, run folders or grids, the 2019 script's logs, GluonCV's and others'."""

import math
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from resattn.base.errors import EngineError
from resattn.base.outputs import check_outputs
from resattn.config.arguments import Parser
from resattn.curves.history import History, no_epochs, read_history, runs_in, with_all_metrics
from resattn.model.metrics_file import METRICS
from resattn.plots.tables import as_text, write_csv


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG")
    parser.add_argument("-o", "--output", type=Path, default=Path("curves.png"), help="a .png or .svg [%(default)s]")
    parser.add_argument("--by", choices=("epoch", "time"), default="epoch", help="the horizontal axis [epoch]")
    parser.add_argument("--metric", action="append", default=[], help="draw this of metrics.jsonl; may be repeated")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write every point")
    parser.add_argument("--follow", action="store_true", help="draw again as the runs go on, until they finish")
    args = parser.parse_args(argv)
    from resattn.curves.learning_curves import choose_panels, draw_curves
    from resattn.plots.canvas import check_format

    check_format(args.output)
    check_outputs("curves", [args.output, args.csv], args.logs)
    wanted = [name.strip().lower() for names in args.metric for name in names.split(",")]
    if args.follow and (absent := [str(path) for path in args.logs if not path.exists()]):
        print(f"Waiting for {', '.join(absent)} to appear ...", file=sys.stderr, flush=True)
    drawn = repr([])
    while True:
        paths = [run for path in args.logs for run in runs_in(path) or [path] if not args.follow or _has_begun(run)]
        may_grow = paths != args.logs  # nothing in a folder of runs says whether more will come
        paths = [with_all_metrics(path) if wanted else path for path in paths]
        histories = _read_all(paths)
        is_over = not args.follow or (not may_grow and all(history.finished for history in histories))
        empty = [path for path, history in zip(paths, histories, strict=True) if not history.points]
        if repr(histories) != drawn and not (is_over and empty == paths):
            drawn = repr(histories)
            panels = choose_panels(histories, wanted)
            draw_curves(histories, panels, args.by == "time", args.output)
            for note in (note for history in histories for note in history.notes):
                print(note, file=sys.stderr)
            metrics = panels if wanted else dict.fromkeys(history.headline for history in histories)
            tables = [
                _summary([each for each in histories if wanted or each.headline == name], name) for name in metrics
            ]
            print(*tables, f"Curves: {args.output}", sep="\n", flush=True)
            if args.csv:
                keys = list(dict.fromkeys(["epoch", *(key for history in histories for key in history.measured())]))
                rows = [[history.name, *map(point.get, keys)] for history in histories for point in history.points]
                write_csv("curves", args.csv, ["run", *keys], rows)
        if is_over and empty:
            raise no_epochs(empty[0])
        if is_over:
            return
        time.sleep(1)


def _has_begun(path: Path) -> bool:
    return (path / METRICS if path.is_dir() else path).exists()


def _read_all(paths: list[Path]) -> list[History]:
    for path in paths:
        if path.is_dir() and not _has_begun(path):
            raise EngineError(f"{path}: no run has written a {METRICS} in it; name a run, a folder of runs, or logs")
    histories = [read_history(path) for path in paths]
    names = Counter(history.name for history in histories)
    for history, path in zip(histories, paths, strict=True):
        history.name = str(path) if names[history.name] > 1 else history.name
    return histories


def _summary(histories: list[History], metric: str) -> str:
    """A value that has no better direction, such as a callback's or the speed, gets its range in place of a best."""
    rows: list[list[Any]] = []
    as_range = any(each.has_no_direction(metric) for each in histories)
    for history in histories:
        key = history.key_of(metric)
        points = [point for point in history.series(key) if not math.isnan(point[key])]
        epochs = math.ceil((points or history.points)[-1]["epoch"]) + 1 - history.first_epoch if history.points else 0
        if not points:
            rows.append([history.name, epochs, None, None, None])
            continue
        best = (min if history.lower_is_better(metric) else max)(points, key=lambda point: point[key])
        values = [point[key] for point in points]
        figures = (
            [*map(_legible, (min(values), max(values)))]
            if as_range
            else [_legible(best[key]), math.ceil(best["epoch"])]
        )
        rows.append([history.name, epochs, *figures, _legible(values[-1])])
    titles = [f"lowest {metric}", f"highest {metric}"] if as_range else [f"best {metric}", "at epoch"]
    return as_text(["run", "epochs", *titles, f"final {metric}"], rows)


def _legible(value: float) -> float | str:
    """A table shows four decimals, and an error may be in any unit."""
    return f"{value:.3e}" if 0 < abs(value) < 0.001 else value
