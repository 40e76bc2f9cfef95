"""Pack images into records: PREFIX_train.rec and .idx, the other splits, and PREFIX.json.

SOURCE is digits, clutter, cifar10 or cifar100; a folder, zip or tar of class folders, or of images with tables
and lists; one table or list (.csv, .xlsx, .json, .xml, .txt, .lst); Parquet; NumPy or idx arrays; or CIFAR's files.
It prints what it understood before it writes, and --dry-run stops there.
"""

import argparse
import sys
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from resattn.base.errors import DataError
from resattn.base.messages import Kind, Listener, Remarks, counted, print_remark
from resattn.config.arguments import Parser, number
from resattn.config.option import Probability
from resattn.data.images import Storage
from resattn.data.packing.mxnet_form.make_lists import ListMaker
from resattn.data.packing.mxnet_form.pack_list import Encoding
from resattn.data.packing.mxnet_form.review_lists import existing_lists, review_lists
from resattn.data.packing.options import PackOptions
from resattn.data.packing.pack import pack
from resattn.data.records.record_writer import keep_freed_memory, sole_writer, usable_cores
from resattn.data.sources.options import ReadOptions, flag_of
from resattn.data.targets.registry import FORMS

_SHARED = ("resize", "center_crop", "quality", "pixel_range", "num_thread", "strict")
# `fit` chooses these itself, or has a training option of that name.
_NOT_FOR_FIT = ("quality", "num_thread", "seed", "part_size", "dry_run")


def main(argv: list[str]) -> None:
    parser = _parser()
    given = vars(parser.parse_args(argv))
    prefix, source = given.pop("prefix"), given.pop("source")
    keep_freed_memory()
    kinds = []

    def report(kind: Kind, text: str) -> None:
        kinds.append(kind)
        print_remark(kind, text)

    theirs = [name for name in ("list", *_chosen(ListMaker, given), *_chosen(Encoding, given)) if name in given]
    remarks = Remarks(report, "strict" in given)
    lists = existing_lists(prefix, remarks) if Path(source).is_dir() else []
    if theirs or lists:
        if ours := [name for name in given if name not in (*theirs, *_SHARED)]:
            cause = flag_of(theirs[0]) if theirs else lists[0]
            parser.error(f"{flag_of(ours[0])} does not go with MXNet's form, which {cause} selects")
        _pack_as_mxnet(prefix, Path(source), lists, given, remarks)
    else:
        _pack(prefix, source, given, report)
    if skipped := kinds.count("skipped"):
        print(f"Skipped {counted(skipped, 'unreadable file')}; --strict refuses them.", file=sys.stderr)


def _pack(prefix: str, source: str, given: dict[str, Any], report: Listener) -> None:
    manifest = pack(prefix, source, report=report, **given)
    counts = ", ".join(f"{entry.count} {split}" for split, entry in manifest.splits.items())
    found = f"{counts} images of {len(manifest.classes)} {FORMS[manifest.task].noun}"
    print(f"Would pack {found}." if "dry_run" in given else f"Packed {found}. Train with --data {prefix}")


def _pack_as_mxnet(prefix: str, root: Path, lists: list[Path], given: dict[str, Any], remarks: Remarks) -> None:
    if not root.is_dir():
        raise DataError(f"{root}: MXNet's flags need a folder of images here")
    if "list" in given or not lists:
        lists = ListMaker(**_chosen(ListMaker, given)).write(prefix, root, remarks)
        print("Wrote", *lists)
    review_lists(lists, root, remarks)
    if "list" in given:
        return
    for lst in lists:
        encoding = Encoding(Storage(**_chosen(Storage, given)), **_chosen(Encoding, given))
        with sole_writer(lst.with_suffix("")):
            path, count = encoding.pack(lst, root, given.get("num_thread") or usable_cores(), remarks)
        print(f"Packed {count} images from {lst} into {path}")


def _chosen(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(kind) if field.name in given}


def add_source_arguments(parser: Parser) -> None:
    """`fit`'s flags for packing. Each is a keyword of `pack`, and is absent unless it is given."""
    _add_flags(parser, [name for name in PackOptions.model_fields if name not in _NOT_FOR_FIT])


def add_reading_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("reading a source", "As in im2rec, and needed only where it is ambiguous.")
    _add_flags(group, ReadOptions.model_fields)


def reading_in(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in ReadOptions.model_fields}


def _add_flags(parser: "argparse._ActionsContainer", names: Iterable[str]) -> None:
    for name in names:
        field = PackOptions.model_fields[name]
        assert isinstance(field.json_schema_extra, dict)
        how: dict[str, Any] = dict(field.json_schema_extra)
        kind = next(iter(get_args(field.annotation)), field.annotation)  # the first of a union
        if kind is bool:
            how = {"action": "store_true"}
        elif field.default == []:
            how["action"] = "append"
        elif get_origin(kind) is Literal:
            how["choices"] = get_args(kind)
        elif get_origin(kind) is tuple:
            how |= {"nargs": len(get_args(kind)), "type": float}
        elif kind in (int, float):
            how["type"] = partial(_read_number, name)
        aliases = ["-j"] if name == "num_thread" else []
        parser.add_argument(flag_of(name), *aliases, default=argparse.SUPPRESS, help=field.description, **how)


def _read_number(name: str, text: Any) -> Any:
    try:
        return getattr(PackOptions(**{name: text}), name)
    except DataError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix(f"{name}=")) from None


def _parser() -> Parser:
    parser = Parser(__doc__, argument_default=argparse.SUPPRESS, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", metavar="PREFIX")
    parser.add_argument("source", metavar="SOURCE")
    _add_flags(parser, PackOptions.model_fields)

    theirs = parser.add_argument_group(
        "MXNet's form",
        "With one of these, or a list such as PREFIX.lst or PREFIX_train.lst, each list becomes a .rec of its name.",
    )
    theirs.add_argument("--list", action="store_true", help="only write PREFIX.lst")
    theirs.add_argument("--recursive", action="store_true", help="give each folder below SOURCE a label")
    theirs.add_argument("--exts", nargs="+", type=str.lower, metavar=".EXT", help="the files to list [.jpeg .jpg .png]")
    theirs.add_argument("--chunks", type=number("chunks"), metavar="N", help="write this many lists")
    for split in "train", "test":
        fraction = number(f"{split}-ratio", Probability)
        theirs.add_argument(f"--{split}-ratio", type=fraction, metavar="X", help=f"the fraction in PREFIX_{split}.lst")
    theirs.add_argument("--no-shuffle", action="store_true", help="list in sorted order")
    theirs.add_argument("--pass-through", action="store_true", help="store the files as they are")
    theirs.add_argument("--color", type=int, choices=(-1, 0, 1), help="keep the channels, grey, or RGB [1]")
    theirs.add_argument("--encoding", choices=(".jpg", ".png"), help="[.jpg]")
    theirs.add_argument("--pack-label", action="store_true", help="store all of a line's labels")
    return parser


if __name__ == "__main__":
    from resattn.tools.__main__ import run

    sys.exit(run("im2rec", sys.argv[1:]))
