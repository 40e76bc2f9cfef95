"""Score a run, a checkpoint or a pretrained net by its name. Under `resattn launch` the workers share the images."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resattn import api
from resattn.base.messages import printable
from resattn.base.outputs import check_outputs
from resattn.config.arguments import Parser
from resattn.config.settings import Settings
from resattn.launch import environment
from resattn.objectives.class_metrics import cells_of
from resattn.plots.tables import as_text, write_csv
from resattn.tools.im2rec import add_reading_arguments, reading_in

if TYPE_CHECKING:
    from resattn.model.closing_score import ClosingScore


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_model_arguments()
    parser.add_precision_argument()
    add_data_arguments(parser)
    add_tta_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.add_argument("--sparse", action="store_true", help="with --json, list only a matrix's cells that are not 0")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write a row for each image")
    parser.add_argument("-o", "--output", type=Path, default=Path(), metavar="DIR", help="for the pictures [.]")
    args = parser.parse_args(argv)
    if args.sparse and not args.json:
        parser.error("--sparse has no effect without --json")
    environment.prepare()
    from resattn.distributed.startup import open_cluster
    from resattn.inference.evaluation.eval_data import refuse_outputs_in_source
    from resattn.inference.evaluation.eval_sources import Reading
    from resattn.inference.evaluation.evaluate import evaluate
    from resattn.inference.evaluation.result import picture_paths

    with open_cluster(Settings(device=args.device)) as cluster:
        model = api.load(args.run, args.device, args.bfloat16)
        if not cluster.rank:
            outputs = [*picture_paths(model.objective, args.output), args.csv]
            refuse_outputs_in_source(args.data, outputs)
            check_outputs("evaluate", outputs, [args.data])
        result = evaluate(model, cluster, args.data, args.split, args.tta, Reading(**reading_in(args)))
    if cluster.rank:
        return
    pictures, table = result.draw(args.output), result.assessment.table
    if args.csv:
        rows = result.rows()
        write_csv("evaluate", args.csv, list(rows[0]), [list(row.values()) for row in rows])
    about: dict[str, Any] = {"checkpoint": str(model.path), "split": result.split_name, "images": len(result.split)}
    others = result.other_classes.table() if result.other_classes else []
    if args.json:
        values = {**_numbers(result.values), "interval": result.score.interval}
        about |= {"held_out": result.is_held_out, "left_out": result.left_out}
        about |= {"chose_checkpoint": result.chose_checkpoint, "score": _closing(result.closing)}
        about |= {"unknown": None if result.unknown is None else int(result.unknown.sum()), "other_classes": others}
        if result.as_given:
            about["as_given"] = {"images": len(result.as_given.split), **_numbers(result.as_given.values)}
        _print_json({**about, **values, model.objective.form.noun: table}, result.assessment.matrices, args.sparse)
        return
    print(printable(f"{model.path} on {result.subject}\n"))
    print(*map(printable, result.closing.lines), sep="\n")
    if result.heading:
        print(f"\n{result.heading}")
    print(result.note or "Held out: the model has seen none of these images.", end="\n\n")
    print(*(f"{name:10}{figure}" for name, figure in result.figures().items()), "", sep="\n")
    shown = result.short_table()
    print(as_text(list(table[0]), [list(row.values()) for row in shown]))
    if len(shown) < len(table):
        print(f"and {len(table) - len(shown)} {model.objective.form.noun} without images")
    if result.unknown_note:
        print("", printable(result.unknown_note), sep="\n")
    if others:
        print("", as_text(list(others[0]), [list(row.values()) for row in others]), sep="\n")
    print("\nPictures:", *map(printable, map(str, pictures)))


def add_data_arguments(parser: Parser) -> None:
    parser.add_argument("--data", metavar="PATH", help="other records, or any source of im2rec [the run's records]")
    parser.add_argument("--split", type=str.lower, choices=("train", "val", "test"), help="[val, else test, else all]")
    add_reading_arguments(parser)


def add_tta_argument(parser: Parser) -> None:
    parser.add_argument("--tta", action="store_true", help="average each image's outputs with its mirror image's")


def _closing(closing: "ClosingScore") -> dict[str, Any]:
    score = closing.score
    facts = {"on": closing.subject, "metric": score.metric.name, **_numbers({"value": score.value})}
    return facts | {"interval": score.interval, "images": score.images, "groups": score.groups}


def _numbers(values: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in values.items()}


def _print_json(facts: dict[str, Any], matrices: dict[str, Any], sparse: bool) -> None:
    """A matrix goes out row by row: of ten thousand classes, it would take gigabytes as a whole."""
    print(json.dumps(facts | {name: cells_of(matrix) for name, matrix in matrices.items() if sparse})[:-1], end="")
    for name, matrix in () if sparse else matrices.items():
        for number, row in enumerate(matrix):
            print(", " if number else f', "{name}": [', json.dumps(row.toarray()[0].tolist()), sep="", end="")
        print("]", end="")
    print("}")
