"""Decode a whole packed set: counts, sizes, damaged records, duplicates, and images shared with training."""

from pathlib import Path

from data.checking import Findings, inspect_records
from data.dataset import find_records
from data.errors import DataError
from data.recordio import rebuild_index
from engine.config.arguments import Parser
from engine.figures.tables import as_text
from launch.protocol import REFUSED

_LISTED = 20


def main(argv: list[str]) -> int:
    parser = Parser(__doc__)
    parser.add_argument("prefix", metavar="PREFIX")
    parser.add_argument("--rebuild-index", action="store_true", help="first write each .idx anew from its .rec")
    parser.add_argument("-o", "--output", type=Path, default=Path("contact-sheet.png"), help="[%(default)s]")
    args = parser.parse_args(argv)
    from engine.figures.canvas import check_format
    from engine.figures.pictures import draw_contact_sheet

    check_format(args.output)
    for path in (
        [path for parts in find_records(args.prefix)[2].values() for path in parts] if args.rebuild_index else []
    ):
        print(f"Indexed {rebuild_index(path)} records in {path.with_suffix('.idx')}")
    findings = inspect_records(args.prefix)
    if not findings.examples:
        raise DataError(findings.faults[0])
    _print_summary(findings)
    draw_contact_sheet(
        {findings.class_name(label): shown for label, shown in sorted(findings.examples.items())}, args.output
    )
    print(f"Contact sheet: {args.output}")
    return REFUSED if findings.faults else 0


def _print_summary(findings: Findings) -> None:
    counts = findings.class_counts
    labels = range(len(findings.manifest.classes)) if findings.manifest else sorted(findings.examples)
    rows = [[findings.class_name(label), *(split[label] for split in counts.values())] for label in labels]
    print(as_text(["class", *counts], [*rows, ["all", *(split.total() for split in counts.values())]]))
    common = ", ".join(f"{width} x {height} ({count})" for (width, height), count in findings.sizes.most_common(3))
    sides = [min(size) for size in findings.sizes]
    print(
        f"\nSizes: {common}"
        + (f", {len(sides)} in all; shorter sides {min(sides)} to {max(sides)}" if len(sides) > 3 else "")
    )
    for title, lines in {
        "Faults": findings.faults,
        "Duplicates": [" = ".join(map(str, same)) for same in findings.duplicates()],
        "Shared with training": [" = ".join(map(str, same)) for same in findings.leaks()],
    }.items():
        print(
            f"{title}: {len(lines) or 'none'}",
            *(f"  {line}" for line in lines[:_LISTED]),
            *["  ..."] * (len(lines) > _LISTED),
            sep="\n",
        )
