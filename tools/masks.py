"""Draw each stage's soft mask over the images, with the features before and after it."""

from itertools import islice
from pathlib import Path

from engine import process
from engine.config.arguments import Parser


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_model_arguments()
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("-o", "--output", type=Path, default=Path("masks.png"), help="a .png or .svg [%(default)s]")
    parser.add_number("--limit", within="[1, 100]", default=12, help="draw only the first N images [12]")
    args = parser.parse_args(argv)
    process.prepare()
    from engine.classify.feed import to_pictures
    from engine.cluster.joining import choose_device
    from engine.figures.canvas import check_format, short
    from engine.figures.pictures import draw_masks
    from engine.trained.files import ImageFiles
    from engine.trained.masks import attention_maps
    from engine.trained.model import TrainedModel

    check_format(args.output)
    model = TrainedModel(args.run, choose_device(args.device))
    encoded = [image for _, image in islice(ImageFiles(args.images, model.description.storage), args.limit)]
    batch = model.batch(encoded)
    style = "{} ({:.1f})" if model.config.is_regression else "{} {:.0%}"
    captions = [style.format(short(best.name, 14), best.value) for (best,) in model.predict(encoded, 1)]
    draw_masks(
        to_pictures(batch.asnumpy(), model.description.view), captions, attention_maps(model, batch), args.output
    )
    print(f"Masks of {len(encoded)} images: {args.output}")
