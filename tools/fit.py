"""From images to a model: pack, check, choose a backbone and a head, calibrate, and fine-tune if that pays."""

import argparse
import shlex

from resattn import api
from resattn.base.messages import printable
from resattn.config.arguments import Parser
from resattn.config.option import UNKNOWN_FRACTION, Decay, NonNegativeFloat, NonNegativeInt
from resattn.config.parsing import read_flags
from resattn.config.train_config import Config
from resattn.tools.im2rec import add_source_arguments


def main(argv: list[str]) -> None:
    parser = Parser(
        __doc__,
        argument_default=argparse.SUPPRESS,
        epilog="Other flags are train's, and win over any choice. --data says where to pack.",
    )
    parser.usage = "%(prog)s SOURCE [OPTION ...]"
    parser.add_argument("source", metavar="SOURCE", help="whatever im2rec takes, or the prefix of a packed set")
    parser.add_number(
        "--budget",
        kind=NonNegativeFloat,
        default=0,
        help="minutes for the whole command, which buy a second backbone and fine-tuning [0]",
    )
    parser.add_number(
        "--folds",
        kind=NonNegativeInt,
        default=0,
        help="also score by cross-validation on the training images",
    )
    parser.add_argument(
        "--head",
        type=str.lower,
        choices=("auto", "linear", "attention"),
        help="auto keeps the linear probe, unless an attention head is clearly better out of fold [auto]",
    )
    about = f"flag about this fraction of images like the set's own as unknown; 0 flags none [{UNKNOWN_FRACTION}]"
    parser.add_number("--unknown-fraction", kind=Decay, help=about)
    add_source_arguments(parser)
    if not argv or argv[0].startswith("-") and argv[0] not in ("-h", "--help"):
        parser.error("SOURCE comes first")
    parsed, flags = parser.parse_known_args(argv)
    packing, options = vars(parsed), read_flags(Config, flags, {})
    if "config" in options:
        parser.error("--config is a recipe, and fit chooses its own; use `resattn train`, or give the options as flags")
    source, budget, folds = map(packing.pop, ("source", "budget", "folds"))
    fitted = api.fit(source, budget=budget, folds=folds, **packing, **options)
    print()
    if across_folds := fitted.cross_validated:
        print(f"{folds}-fold cross-validation on {across_folds.images} training images: {across_folds}")
    print(*map(printable, fitted.summary.split("\n")), sep="\n")
    if fitted.note:
        print(fitted.note)
    run = shlex.quote(str(fitted.save_dir))
    steps = f"audit {run} --csv suspects.csv", f"report {run}", f"predict {run} IMAGE", f"export {run} --preprocess 1"
    print("Next:", *(f"  resattn {step}" for step in steps), sep="\n")
