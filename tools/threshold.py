"""Set a run's threshold for unknown images, from images that it never saw. Its checkpoints stay as they are."""

from resattn import api
from resattn.base.messages import printable
from resattn.config.arguments import Parser
from resattn.config.option import UNKNOWN_FRACTION, Factor
from resattn.tools.evaluate import add_data_arguments
from resattn.tools.im2rec import reading_in


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_model_arguments()
    parser.add_number(
        "--unknown-fraction",
        kind=Factor,
        default=UNKNOWN_FRACTION,
        help="flag about this fraction of the images that are like the run's own [%(default)s]",
    )
    add_data_arguments(parser)
    args = parser.parse_args(argv)
    model = api.load(args.run, args.device)
    path = model.set_threshold(args.unknown_fraction, args.data, args.split, **reading_in(args))
    print(f"Unknown images: the threshold {model.detector}")
    print(printable(f"Saved: {path}"))
