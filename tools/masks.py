"""Draw each stage's soft mask over the images, with the features before and after it."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from resattn import api
from resattn.base.messages import counted, printable
from resattn.base.outputs import check_outputs
from resattn.config.arguments import Parser


def main(argv: list[str]) -> int:
    parser = Parser(__doc__)
    parser.add_model_arguments()
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("-o", "--output", type=Path, default=Path("masks.png"), help="a .png or .svg [%(default)s]")
    parser.add_number(
        "--limit", kind=Annotated[int, Interval(ge=1, le=100)], default=12, help="draw only the first N images [12]"
    )
    args = parser.parse_args(argv)
    from resattn.plots.canvas import check_format, short

    check_format(args.output)
    check_outputs("masks", [args.output], args.images)
    model = api.load(args.run, args.device)
    import mxnet as mx

    from resattn.data.transform import to_pictures
    from resattn.inference.explain.attention_maps import attention_maps
    from resattn.inference.image_files import ImageFiles
    from resattn.plots.pictures import draw_masks

    files = ImageFiles(args.images, model.spec.storage, args.output)
    batch = mx.nd.concat(*model.batches(islice(files, args.limit)), dim=0)
    predictions = model.objective.predict(model.logits(batch))
    captions = [short(model.objective.caption(row), 20) for row in predictions]
    pictures = to_pictures(batch.asnumpy(), model.spec.transform)
    draw_masks(pictures, captions, attention_maps(model, batch), args.output)
    print(printable(f"Masks of {counted(len(batch), 'image')}: {args.output}"))
    return int(files.skipped > 0)
