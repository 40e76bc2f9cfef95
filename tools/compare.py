"""Compare finished runs: the options in which they differ and, over those that differ only by seed, mean and cost."""

import json
import sys
from pathlib import Path
from typing import Any

from resattn.base.messages import printable
from resattn.base.outputs import check_outputs, write_output
from resattn.config.arguments import Parser
from resattn.config.option import Option
from resattn.launch import environment
from resattn.plots.tables import as_cell, as_latex, as_markdown, as_text, write_csv

_TYPESET = {".md": as_markdown, ".tex": as_latex}


def main(argv: list[str]) -> None:
    parser = Parser(__doc__, epilog="The others are compared with the first run that is given.")
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs")
    parser.add_argument(
        "--metric", default="", help="loss, a metric that all runs validated, or a callback's value [their first]"
    )
    parser.add_argument(
        "--split", type=str.lower, choices=("train", "val", "test"), help="score each run's checkpoint on this split"
    )
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--best", action="store_true", help="take each run's best validation [with --split]")
    chosen.add_argument("--last", action="store_true", help="take each run's last validation [without --split]")
    parser.add_argument(
        "--by",
        choices=("epoch", "time", "share"),
        default="epoch",
        help="the curves' x axis; share is the fraction of each run [epoch]",
    )
    parser.add_argument("--responses", action="store_true", help="also measure each stage's mean absolute response")
    parser.add_argument("--data", metavar="PATH", help="the images for --split and --responses [each run's own]")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument(
        "--table", type=Path, metavar="FILE", help="also write the table, as .md, .tex or unrounded .csv"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("compare.png"), help="a .png or .svg [%(default)s]")
    args = parser.parse_args(argv)
    if args.data and not (args.responses or args.split):
        parser.error("--data has no effect without --split or --responses")
    if args.table and args.table.suffix.lower() not in (".csv", *_TYPESET):
        parser.error(f"{args.table}: --table writes .csv, .md or .tex")
    which = "best" if args.best or (args.split and not args.last) else "last"
    environment.prepare()
    from resattn.curves.seed_groups import SeedGroup, draw_groups
    from resattn.experiments.comparison import compare
    from resattn.plots.canvas import check_format

    check_format(args.output)
    check_outputs("compare", [args.output, args.table], [args.data])
    result = compare(args.runs, args.metric, which == "best", _warn, args.split, args.data)
    groups, drawn = [group.to_dict(result.groups[0]) for group in result.groups], []
    for group, summary in zip(result.groups, groups, strict=True):
        if args.responses:
            summary["responses"] = group.responses(which, args.data, _warn)
        drawn.append(
            SeedGroup(group.name, group.values, [run.history for run in group.runs], summary.get("responses", ()))
        )
    draw_groups(drawn, result.metric, args.by, args.output, args.split or "validation")
    title = f"{args.split} {result.metric}" if args.split else f"{which} {result.metric}"
    if args.table:
        _write_table(args.table, groups, title)
    if args.json:
        about = {"metric": result.metric, "validation": which, "split": args.split}
        print(json.dumps({**about, "groups": groups, "picture": str(args.output)}))
        return
    print(as_text(*_table(groups, title)))
    print("\n± is half of a 95% interval over the seeds. Multiply-adds are those of a run's forward passes.")
    if args.split:
        print(f"Scores are those of `resattn evaluate`, for each run's {which} checkpoint.")
    else:
        print("Scores are the training log's, on the validation split as given; `resattn evaluate` leaves out copies.")
    print(printable(f"Picture: {args.output}"))


def _warn(text: str) -> None:
    print(printable(f"warning: {text}"), file=sys.stderr)


def _write_table(path: Path, groups: list[dict[str, Any]], title: str) -> None:
    if typeset := _TYPESET.get(path.suffix.lower()):
        write_output("compare", path, f"{typeset(*_table(groups, title))}\n".encode())
    else:
        write_csv("compare", path, *_table(groups, title, as_numbers=True))


def _table(groups: list[dict[str, Any]], title: str, as_numbers: bool = False) -> tuple[list[str], list[list[Any]]]:
    rows = [_row(group, groups[0], title, as_numbers) for group in groups]
    header = [key for key in rows[0] if as_numbers or any(row[key] for row in rows) or key == title]
    return header, [[row[key] for key in header] for row in rows]


def _row(group: dict[str, Any], first: dict[str, Any], title: str, as_numbers: bool) -> dict[str, Any]:
    """`as_numbers` is for a spreadsheet: nothing is rounded, and each margin has its own column."""
    row = {"runs": group["name"], "seeds": len(group["seeds"])}
    for name, mean, interval in [
        (title, group["mean"], group["interval"]),
        ("over the first", group["difference"], group["difference_interval"]),
    ]:
        if as_numbers:
            row |= {name: mean, f"{name} ±": interval and interval[1] - mean}
        else:
            row[name] = _with_margin(mean, interval, signed=name != title)
    macs, stages = group["multiply_adds"], zip(*group.get("responses", ()), strict=True)
    return row | {
        "parameters": group["parameters"],
        "multiply-adds": f"{macs:.2e}" if macs and not as_numbers else macs,
        "seconds": group["seconds"] if as_numbers else round(group["seconds"]),
        "responses": " ".join(f"{sum(stage) / len(stage):.3g}" for stage in stages),
        "options": _options(group["options"], {} if group is first else first["options"]),
    }


def _options(options: dict[str, Any], first: dict[str, Any]) -> str:
    """The first row has all options that differ anywhere, and the others what they change of it."""
    shown = {key: Option(key, Any).show("" if value is None else value) for key, value in options.items()}
    changed = [key for key, value in options.items() if (value != first[key] if key in first else shown[key] != "none")]
    return " ".join(f"{key}={shown[key]}" for key in changed)


def _with_margin(mean: float | None, interval: tuple[float, float] | None, signed: bool = False) -> str:
    if mean is None:
        return ""
    sign = "+" if signed and mean >= 0 else ""
    margin = f" ± {as_cell(interval[1] - mean)}" if interval else ""
    return f"{sign}{as_cell(mean)}{margin}"
