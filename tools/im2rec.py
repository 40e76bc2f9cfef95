"""Pack images into records: PREFIX_train.rec and .idx, the other splits, and PREFIX.json.

SOURCE is digits, cifar10 or cifar100; a CIFAR archive or folder; a folder of class folders, with or
without train, val and test above them; an MXNet .lst; a Caffe list; or a .csv.
"""

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.images import Storage
from data.mxnet_form import Encoding, Listing, existing_lists
from data.packing import Packer
from data.sources.detect import read_source
from data.sources.lists import read_text
from data.sources.table import Columns
from engine.config.arguments import Parser, number

_OURS = "val_fraction val test classes root file_column label_column group_column seed part_size".split()


def main(argv: list[str]) -> None:
    parser = _parser()
    given = vars(parser.parse_args(argv))
    prefix, source = given["prefix"], given["source"]
    skipped = []

    def skip(cause: str) -> None:
        if "strict" in given:
            raise DataError(cause)
        skipped.append(cause)
        print(f"skipped {cause}", file=sys.stderr)

    theirs = [name for name in ("list", *_chosen(Listing, given), *_chosen(Encoding, given)) if name in given]
    lists = existing_lists(prefix) if Path(source).is_dir() else []
    if theirs or lists:
        if ours := [name for name in _OURS if name in given]:
            cause = f"--{theirs[0].replace('_', '-')}" if theirs else lists[0]
            parser.error(f"--{ours[0].replace('_', '-')} does not go with MXNet's form, which {cause} selects")
        _pack_as_mxnet(prefix, Path(source), lists, given, skip)
    else:
        _pack(Path(prefix), source, given, skip)
    if skipped:
        print(
            f"Skipped {len(skipped)} unreadable file{'s' * (len(skipped) > 1)}; --strict refuses them.", file=sys.stderr
        )


def _pack(prefix: Path, name: str, given: dict[str, Any], skip: Callable[[str], None]) -> None:
    if "group_column" in given and "val_fraction" not in given:
        raise DataError("--group-column has no effect without --val-fraction")
    columns = Columns(*(given.get(f"{role}_column", "") for role in ("file", "label", "group")))
    others: dict[str, Path] = {split: given[split] for split in ("val", "test") if split in given}
    source, seed = read_source(name, prefix.parent, others, given.get("root"), columns), given.get("seed", 0)
    if classes := given.get("classes"):
        words = read_text(Path(classes)).splitlines() if os.path.isfile(classes) else classes.split(",")
        source = source.with_order([word for word in words if word.strip()])
    if "val_fraction" in given:
        source = source.with_validation(given["val_fraction"], seed)
    part_bytes = int(given.get("part_size", 4096) * 2**20)
    manifest = Packer(Storage(**_chosen(Storage, given)), seed, _processes(given), part_bytes, skip).pack(
        source, prefix
    )
    counts = ", ".join(f"{entry.count} {split}" for split, entry in manifest.splits.items())
    print(f"Packed {counts} images of {len(manifest.classes)} classes. Train with --data {prefix}")


def _pack_as_mxnet(
    prefix: str, root: Path, lists: list[Path], given: dict[str, Any], skip: Callable[[str], None]
) -> None:
    if not root.is_dir():
        raise DataError(f"{root}: MXNet's flags need a folder of images here")
    if "list" in given or not lists:
        lists = Listing(**_chosen(Listing, given)).write(prefix, root)
        print("Wrote", *lists)
    for lst in [] if "list" in given else lists:
        encoding = Encoding(Storage(**_chosen(Storage, given)), **_chosen(Encoding, given))
        path, count = encoding.pack(lst, root, _processes(given), skip)
        print(f"Packed {count} images from {lst} into {path}")


def _chosen(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(kind) if field.name in given}


def _processes(given: dict[str, Any]) -> int:
    return int(given.get("num_thread", len(os.sched_getaffinity(0))))


def _parser() -> Parser:
    parser = Parser(__doc__, argument_default=argparse.SUPPRESS, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", metavar="PREFIX")
    parser.add_argument("source", metavar="SOURCE")
    parser.add_number("--resize", within="[0, 10000]", help="scale the shorter side to this")
    parser.add_argument("--center-crop", action="store_true", help="keep the central square")
    parser.add_number("--quality", within="[1, 100]", help="of the JPEGs that have to be encoded again [95]")
    parser.add_number("--num-thread", "-j", help="processes; the output is the same for any number [all cores]")
    parser.add_argument("--strict", action="store_true", help="fail on an unreadable file, in place of skipping it")
    parser.add_number("--val-fraction", kind=float, within="(0, 1)", help="hold out this share of each class")
    parser.add_argument("--val", type=Path, metavar="SOURCE", help="the validation split's own list or folder")
    parser.add_argument("--test", type=Path, metavar="SOURCE", help="the test split's own list or folder")
    parser.add_argument("--classes", metavar="A,B,...", help="the classes in order, or a file with one on each line")
    parser.add_argument("--root", type=Path, metavar="DIR", help="where a list's paths start [the list's folder]")
    for role, text in (
        ("file", "file names"),
        ("label", "labels"),
        ("group", "groups that stay on one side of the split"),
    ):
        parser.add_argument(f"--{role}-column", metavar="NAME|N", help=f"a table's column of {text}")
    parser.add_number("--seed", within="[0, inf)", help="of the shuffle and the split [0]")
    parser.add_number(
        "--part-size", kind=float, within="(0, inf)", help="megabytes after which another .rec begins [4096]"
    )

    theirs = parser.add_argument_group(
        "MXNet's form", "With one of these, or a PREFIX*.lst, each list becomes a .rec of its name."
    )
    theirs.add_argument("--list", action="store_true", help="only write PREFIX.lst")
    theirs.add_argument("--recursive", action="store_true", help="give each folder below SOURCE a label")
    theirs.add_argument("--exts", nargs="+", type=str.lower, metavar=".EXT", help="the files to list [.jpeg .jpg .png]")
    theirs.add_argument("--chunks", type=number("chunks"), metavar="N", help="write this many lists")
    for split in "train", "test":
        share = number(f"{split}-ratio", float, "[0, 1]")
        theirs.add_argument(f"--{split}-ratio", type=share, metavar="X", help=f"the share in PREFIX_{split}.lst")
    theirs.add_argument("--no-shuffle", action="store_true", help="list in sorted order")
    theirs.add_argument("--pass-through", action="store_true", help="store the files as they are")
    theirs.add_argument("--color", type=int, choices=(-1, 0, 1), help="keep the channels, grey, or RGB [1]")
    theirs.add_argument("--encoding", choices=(".jpg", ".png"), help="[.jpg]")
    theirs.add_argument("--pack-label", action="store_true", help="store all of a line's labels")
    return parser


if __name__ == "__main__":
    from tools.__main__ import run

    sys.exit(run("im2rec", sys.argv[1:]))
