"""Decode a whole packed set: counts, sizes, damaged records, duplicates, and images shared with training."""

from collections.abc import Sequence
from pathlib import Path

from resattn.base.errors import DataError
from resattn.base.messages import printable
from resattn.base.outputs import check_outputs
from resattn.config.arguments import Parser
from resattn.data.inspection import Findings, RecordRef, inspect_records, labels_conflict
from resattn.data.records.record_files import find_records
from resattn.data.records.recordio import rebuild_index
from resattn.data.targets.registry import FORMS
from resattn.launch.protocol import REFUSED
from resattn.plots.tables import as_text

_LISTED = 20


def main(argv: list[str]) -> int:
    parser = Parser(__doc__)
    parser.add_argument("prefix", metavar="PREFIX")
    parser.add_argument("--task", choices=FORMS, default="", help="the kind of target, for records without a manifest")
    parser.add_argument("--rebuild-index", action="store_true", help="first write each .idx anew from its .rec")
    parser.add_argument("-o", "--output", type=Path, default=Path("contact-sheet.png"), help="[%(default)s]")
    args = parser.parse_args(argv)
    from resattn.plots.canvas import check_format
    from resattn.plots.pictures import MOST_CLASSES, draw_contact_sheet

    check_format(args.output)
    check_outputs("check", [args.output], [args.prefix])
    if args.rebuild_index:
        for path in (path for parts in find_records(args.prefix)[2].values() for path in parts):
            print(_printable(f"Indexed {rebuild_index(path)} records in {path.with_suffix('.idx')}"))
    findings = inspect_records(args.prefix, task=args.task)
    if not any(findings.splits.values()):
        raise DataError(findings.faults[0])
    print(_table(findings), "", _sizes(findings), sep="\n")
    _print_list("Faults", findings.faults)
    _print_list("Duplicates", _describe_duplicates(findings.duplicates()))
    _print_list("Shared with training", _describe_duplicates(findings.leaks()))
    for split, count in findings.shared_groups().items():
        print(f"In a group that training has too: {count or 'none'} of the {split} images")
    if findings.converted:
        causes = "EXIF orientation, transparency, CMYK, GIF or AVIF"
        _print_list(f"Converted on each read, which is slow ({causes}; im2rec converts once)", findings.converted)
    if examples := findings.examples(MOST_CLASSES):
        draw_contact_sheet({_printable(title): images for title, images in examples.items()}, args.output)
        print(_printable(f"Contact sheet: {args.output}"))
    return REFUSED if findings.faults else 0


def _table(findings: Findings) -> str:
    """A row for each class, tag or quantity, and a last one that counts each split's images."""
    columns, totals = {}, []
    for split, summary in findings.summaries().items():
        for heading, values in summary.items():
            columns[split if heading == "images" else f"{split} {heading}"] = values
            totals.append(len(findings.splits[split]) if heading == "images" else None)
    names = map(printable, findings.names)
    rows = [row for row in zip(names, *columns.values(), strict=True) if findings.manifest or any(row[1:])]
    noun = findings.form.noun.replace("classes", "class")
    if any(totals):
        return as_text([noun, *columns], [*rows, ["all", *totals]])
    counts = ", ".join(f"{len(images)} {split}" for split, images in findings.splits.items())
    return f"{as_text([noun, *columns], rows)}\nImages: {counts}"


def _sizes(findings: Findings) -> str:
    common = ", ".join(f"{width} x {height} ({count})" for (width, height), count in findings.sizes.most_common(3))
    sides = [min(size) for size in findings.sizes]
    if len(sides) <= 3:
        return f"Sizes: {common}"
    return f"Sizes: {common}, {len(sides)} in all; shorter sides {min(sides)} to {max(sides)}"


def _describe_duplicates(sets: Sequence[Sequence[RecordRef]]) -> list[str]:
    """Those that contradict each other come first, since a long list is cut short."""
    return [
        " = ".join(map(str, same)) + (", whose labels conflict" if labels_conflict(same) else "")
        for same in sorted(sets, key=labels_conflict, reverse=True)
    ]


def _print_list(title: str, items: Sequence[object]) -> None:
    lines = [_printable(str(item)) for item in items[:_LISTED]]
    if len(items) > _LISTED:
        lines.append("...")
    print(f"{title}: {len(items) or 'none'}", *lines, sep="\n  ")


def _printable(text: str) -> str:
    """Names come from file systems, which allow control characters and bytes that are no UTF-8."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in printable(text))
