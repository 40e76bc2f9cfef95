"""Draw and compare runs: our logs or run folders, the 2019 script's logs, and GluonCV's."""

import math
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from engine.config.arguments import Parser
from engine.figures.logs import History, read_history, with_all_metrics
from engine.figures.tables import as_csv, as_text


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG")
    parser.add_argument("-o", "--output", type=Path, default=Path("curves.png"), help="a .png or .svg [%(default)s]")
    parser.add_argument("--by", choices=("epoch", "time"), default="epoch", help="the horizontal axis [epoch]")
    parser.add_argument("--metric", action="append", default=[], help="draw this of metrics.jsonl; may be repeated")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write every point")
    parser.add_argument("--follow", action="store_true", help="draw again as the runs go on, until they finish")
    args = parser.parse_args(argv)
    from engine.figures.canvas import check_format
    from engine.figures.curves import choose_panels, draw_curves, headline

    check_format(args.output)
    wanted = [name.strip().lower() for names in args.metric for name in names.split(",")]
    paths = [with_all_metrics(path) if wanted else path for path in args.logs]
    drawn = ""
    while True:
        histories = _read_all(paths)
        if repr(histories) != drawn:
            drawn = repr(histories)
            draw_curves(histories, choose_panels(histories, wanted), args.by == "time", args.output)
            for note in (note for history in histories for note in history.notes):
                print(note, file=sys.stderr)
            print(_summary(histories, headline(histories)), f"Curves: {args.output}", sep="\n", flush=True)
            if args.csv:
                keys = list(dict.fromkeys(["epoch", *(key for history in histories for key in history.measured())]))
                rows = [[history.name, *map(point.get, keys)] for history in histories for point in history.points]
                args.csv.write_text(as_csv(["run", *keys], rows), encoding="utf-8-sig")
        if not args.follow or all(history.finished for history in histories):
            return
        time.sleep(1)


def _read_all(paths: list[Path]) -> list[History]:
    histories = [read_history(path) for path in paths]
    names = Counter(history.name for history in histories)
    for history, path in zip(histories, paths, strict=True):
        history.name = str(path) if names[history.name] > 1 else history.name
    return histories


def _summary(histories: list[History], metric: str) -> str:
    key, rows = f"val_{metric}", list[list[Any]]()
    for history in histories:
        points = [point for point in history.series(key) if not math.isnan(point[key])]
        if not points:
            rows.append([history.name, 0, None, None, None])
            continue
        # A program's own metric may be an error; it then moves with the loss.
        falls = (
            metric != "accuracy"
            and (points[-1][key] - points[0][key]) * (points[-1]["val_loss"] - points[0]["val_loss"]) > 0
        )
        best = (min if falls else max)(points, key=lambda point: point[key])
        rows.append(
            [history.name, math.ceil(points[-1]["epoch"]) + 1, best[key], math.ceil(best["epoch"]), points[-1][key]]
        )
    return as_text(["run", "epochs", f"best {metric}", "at epoch", f"final {metric}"], rows)
