"""Classify image files and folders, treated exactly as in validation. The status is 1 if any could not be read."""

import json
from itertools import islice
from pathlib import Path

from engine import process
from engine.config.arguments import Parser
from engine.figures.tables import as_csv, as_text

_BATCH = 64


def main(argv: list[str]) -> int:
    parser = Parser(__doc__)
    parser.add_model_arguments()
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_number("--top-k", "-k", default=3, help="classes for each image; a regressor gives one [3]")
    parser.add_argument("--format", type=str.lower, choices=("table", "csv", "json"), default="table", help="[table]")
    args = parser.parse_args(argv)
    process.prepare()
    from engine.cluster.joining import choose_device
    from engine.trained.files import ImageFiles
    from engine.trained.model import Guess, TrainedModel

    model = TrainedModel(args.run, choose_device(args.device))
    files = ImageFiles(args.images, model.description.storage)
    readable, found = iter(files), list[tuple[str, list[Guess]]]()
    while batch := list(islice(readable, _BATCH)):
        paths, encoded = zip(*batch, strict=True)
        found += zip(map(str, paths), model.predict(encoded, args.top_k), strict=True)
    value = "value" if model.config.is_regression else "probability"
    if args.format == "json":
        print(
            json.dumps(
                [{"file": file, "top": [{"class": g.name, value: g.value} for g in guesses]} for file, guesses in found]
            )
        )
    else:
        rows = [[file, rank, g.name, g.value] for file, guesses in found for rank, g in enumerate(guesses, 1)]
        print((as_csv if args.format == "csv" else as_text)(["file", "rank", "class", value], rows).rstrip("\n"))
    return int(files.skipped > 0)
