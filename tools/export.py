"""Write a model for other runtimes. Its input is RGB from 0 to 255, float32, NCHW, with a free batch axis."""

from pathlib import Path

from engine import process
from engine.config.arguments import Parser


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_argument("run", metavar="RUN", help="a run's folder, which means its best checkpoint, or one checkpoint")
    parser.add_argument("-o", "--output", type=Path, default=Path("model.onnx"), help="[%(default)s]")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("onnx", "mxnet"),
        default="onnx",
        help="mxnet writes NAME-symbol.json and NAME-0000.params [onnx]",
    )
    args = parser.parse_args(argv)
    process.prepare()
    import mxnet as mx

    from engine.trained.export import export_mxnet, export_onnx
    from engine.trained.model import TrainedModel

    model = TrainedModel(args.run, mx.cpu())
    args.output.parent.mkdir(parents=True, exist_ok=True)
    if args.format == "mxnet":
        print("Wrote", *export_mxnet(model, args.output.with_name(args.output.name.removesuffix(".onnx"))))
    else:
        print(f"Wrote {args.output}; onnxruntime agrees with MXNet to {export_onnx(model, args.output):.0e}")
