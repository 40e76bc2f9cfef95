"""Write one HTML file about a run: its scores, curves, classes, calibration, coverage and worst mistakes."""

from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from resattn import api
from resattn.base.messages import printable
from resattn.base.outputs import check_outputs
from resattn.config.arguments import Parser
from resattn.tools.evaluate import add_data_arguments, add_tta_argument
from resattn.tools.im2rec import reading_in


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_model_arguments()
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="[%(default)s]")
    parser.add_number("--mistakes", kind=Annotated[int, Interval(ge=1, le=500)], default=24, help="show so many [24]")
    add_data_arguments(parser)
    add_tta_argument(parser)
    args = parser.parse_args(argv)
    if args.output.suffix.lower() not in (".html", ".htm"):
        parser.error(f"{args.output}: a report's name ends in .html")
    check_outputs("report", [args.output], [args.data])
    model = api.load(args.run, args.device)
    from resattn.inference.evaluation.eval_data import records_of
    from resattn.inference.html_report import write_report

    result = model.evaluate(args.data, args.split, args.tta, **reading_in(args))
    data = str(args.data or records_of(model.path, model.info))
    if args.tta:
        data += ", each with its mirror image"
    write_report(model, result, data, args.mistakes, args.output)
    print(printable(f"Report on {result.subject}: {args.output}"))
    print(*map(printable, filter(None, [*result.closing.lines, result.note])), sep="\n")
    if result.unknown_note:
        print(printable(result.unknown_note))
