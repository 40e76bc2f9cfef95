"""Draw where in each image a model found its answer. RUN may also be a pretrained net's name."""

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
    parser.add_argument(
        "--method",
        type=str.lower,
        choices=("auto", "attention", "gradcam", "masks"),
        default="auto",
        help="auto: an attention head's attention, or else Grad-CAM; masks: an attention net's [auto]",
    )
    parser.add_argument("--target", metavar="NAME", help="the class, tag or quantity [each image's first prediction]")
    parser.add_argument("-o", "--output", type=Path, default=Path("explain.png"), help="a .png or .svg [%(default)s]")
    parser.add_number(
        "--limit", kind=Annotated[int, Interval(ge=1, le=100)], default=12, help="draw only the first N images [12]"
    )
    args = parser.parse_args(argv)
    import numpy as np

    from resattn.plots.canvas import check_format, short
    from resattn.plots.pictures import draw_heat_maps

    check_format(args.output)
    check_outputs("explain", [args.output], args.images)
    model = api.load(args.run, args.device)
    from resattn.data.transform import to_pictures
    from resattn.inference.explain.heat_maps import Explainer
    from resattn.inference.image_files import ImageFiles

    explainer = Explainer(model, args.method, args.target)
    files = ImageFiles(args.images, model.spec.storage, args.output)
    pictures, heat, notes = [], [], []
    for batch in model.batches(islice(files, args.limit)):
        logits, unknown_scores = model.logits_and_unknown_scores(batch)
        flags = np.zeros(len(logits), bool) if unknown_scores is None else unknown_scores > 0
        pictures.append(to_pictures(batch.asnumpy(), model.spec.transform))
        heat.append((found := explainer(batch)).heat)
        for prediction, is_unknown, subject in zip(model.objective.predict(logits), flags, found.subjects, strict=True):
            answer = f"{'UNKNOWN, ' * is_unknown}{short(model.objective.caption(prediction), 32)}"
            notes.append(f"{answer}; heat: {short(subject)}")
    captions = [f"{short(path.name, 50)}\n{note}" for path, note in zip(files.read, notes, strict=True)]
    draw_heat_maps(np.concatenate(pictures), np.concatenate(heat), captions, args.output)
    print(printable(f"Heat maps of {counted(len(captions), 'image')}: {args.output}"))
    return int(files.skipped > 0)
