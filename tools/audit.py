"""Rank the images of a packed set whose label is probably wrong, and find copies and outliers."""

import argparse
from dataclasses import astuple, fields, replace
from pathlib import Path

from resattn import api
from resattn.base.outputs import check_outputs
from resattn.config.arguments import Parser
from resattn.config.option import options_of
from resattn.config.train_config import Config
from resattn.plots.tables import as_text, write_csv

_LISTED = 15
_OF_THE_BACKBONE = ("model", "pretrained", "init_from", "input_size", "bfloat16", "task", "device", "seed")


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_argument(
        "data", metavar="PREFIX|RUN", help="a packed set, or a run, which means the set it was trained on"
    )
    parser.add_argument(
        "--csv", type=Path, metavar="FILE", help="list them all; once edited, it is what --corrections takes"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("audit.png"), help="the sheet [%(default)s]")
    for option in map(options_of(Config).__getitem__, _OF_THE_BACKBONE):
        shape = {"nargs": "?", "const": option.auto} if option.auto else {}
        parser.add_argument(option.flag, default=argparse.SUPPRESS, help="as for train", **shape)  # type: ignore[arg-type]
    options = vars(parser.parse_args(argv))
    table, sheet = options.pop("csv"), options.pop("output")
    from resattn.plots.canvas import check_format

    check_format(sheet)
    check_outputs("audit", [sheet, table], [options["data"]])
    found = api.audit(**options)
    from resattn.autofit.suspects import FINDINGS, Suspect

    header = [field.name for field in fields(Suspect)]
    rows = [astuple(replace(each, findings=" ".join(each.findings))) for each in found.suspects]  # type: ignore[arg-type]
    print(f"{found.images} images, seen by {found.backbone}")
    if found.scenes:
        print(f"They show {found.groups} scenes or groups of related images; the sheet ends with a few")
    for finding, meaning in FINDINGS.items():
        print(f"{sum(finding in each.findings for each in found.suspects):6}  {finding}: {meaning}")
    if rows:
        print("", as_text(header, rows[:_LISTED]), sep="\n")
    if len(rows) > _LISTED:
        print("...")
    if table:
        write_csv("audit", table, header, rows)
    found.draw(sheet)
    print(f"\nSheet: {sheet}")
    if table:
        print(f"List: {table}. Change a label there, or write `drop` in its place, and pack with --corrections.")
