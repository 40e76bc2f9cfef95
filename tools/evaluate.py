"""Score a run's best checkpoint, or one checkpoint. Under `resattn launch` the workers share the images."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

from engine import process
from engine.config.arguments import Parser
from engine.config.settings import Settings
from engine.figures.tables import as_text

if TYPE_CHECKING:
    from engine.trained.evaluation import Evaluation


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_model_arguments()
    parser.add_argument("--data", metavar="PREFIX", help="other records [the run's]")
    parser.add_argument("--split", type=str.lower, choices=("train", "val", "test"), help="[the one validated on]")
    parser.add_argument("--tta", action="store_true", help="average each image's outputs with its mirror image's")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(), metavar="DIR", help="for confusion.png and mistakes.png [.]"
    )
    args = parser.parse_args(argv)
    process.prepare()
    from engine.cluster.joining import open_cluster
    from engine.trained.evaluation import evaluate
    from engine.trained.model import TrainedModel

    with open_cluster(Settings(device=args.device)) as cluster:
        model = TrainedModel(args.run, cluster.device)
        result = evaluate(model, cluster, args.data, args.split, args.tta)
    if cluster.rank:
        return
    pictures = _draw(result, model.config.is_regression, args.output)
    about = {"checkpoint": str(model.checkpoint.path), "split": result.split_name, "images": len(result.split)}
    table = result.per_class()
    if args.json:
        values = {name: None if math.isnan(value) else value for name, value in result.values.items()}
        print(json.dumps({**about, **values, "classes": table, "confusion": result.confusion.tolist()}))
        return
    print("{checkpoint} on {images} {split} images\n".format(**about))
    print(*(f"{name:10}{value:.6f}" for name, value in result.values.items()), "", sep="\n")
    print(as_text(list(table[0]), [list(row.values()) for row in table]))
    print("\nPictures:", *pictures)


def _draw(result: "Evaluation", is_regression: bool, folder: Path) -> list[Path]:
    from data.images import as_viewed, open_image
    from engine.figures.canvas import short
    from engine.figures.pictures import draw_captioned, draw_confusion

    confusion, mistakes = folder / "confusion.png", folder / "mistakes.png"
    draw_confusion(result.confusion, result.classes, confusion)
    worst, names = result.worst_mistakes(24), [short(name, 16) for name in result.classes]
    sureness = "off by {:.1f}" if is_regression else "{:.0%}"
    captions = [
        f"is {names[result.truth[at]]}\nsaid {names[result.predicted[at]]} ({sureness.format(result.confidence[at])})"
        for at in worst
    ]
    images = [as_viewed(open_image(result.split.image(at))) for at in worst]
    draw_captioned(images, captions, "The most confident mistakes" if worst else "No mistakes", mistakes)
    return [confusion, mistakes]
