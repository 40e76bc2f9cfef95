"""Write a model for other runtimes. RUN may also be a pretrained net's name or, for --format torch, a config.

ONNX's input is RGB from 0 to 255, float32, NCHW, with a free batch axis; with --preprocess, one decoded image.
"""

from importlib import resources
from pathlib import Path

from resattn import api
from resattn.base.checkpoint_files import INFO
from resattn.base.messages import printable
from resattn.config.arguments import Parser
from resattn.config.option import Option
from resattn.inference.export.options import DEFAULT_MAX_DROP, FORMATS, INT8_METHODS, ExportOptions
from resattn.launch import environment
from resattn.model.checkpoint import STORE


def main(argv: list[str]) -> None:
    parser = Parser(__doc__)
    parser.add_argument("run", metavar="RUN", help="a run's folder, which means its best checkpoint, or one checkpoint")
    parser.add_argument(
        "-o", "--output", type=Path, help="a file, or a folder for timm and torch [model.onnx, model_timm and so on]"
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=tuple(FORMATS),
        help="timm is a folder for timm.create_model; torch is an attention net's model.py, train.py and weights; "
        "safetensors has timm's or transformers' names; mxnet writes NAME-symbol.json and NAME-0000.params "
        "[the name's ending, else onnx]",
    )
    _add_switch(
        parser,
        "preprocess",
        "resize and crop inside the ONNX graph, which then takes a uint8 image of any size, "
        "and write STEM_predict.py, which runs it on image files",
    )
    _add_switch(parser, "int8", "quantise the ONNX model, and print its size, latency and score before and after")
    parser.add_argument(
        "--int8-method",
        type=str.lower,
        choices=INT8_METHODS,
        help="static quantises weights and activations; auto measures both methods on training images [auto]",
    )
    parser.add_argument(
        "--max-drop",
        type=float,
        metavar="FRACTION",
        help=f"refuse an int8 model whose held-out score is worse by more than this [{DEFAULT_MAX_DROP}]",
    )
    parser.add_argument(
        "--data", type=Path, help="labelled images to score the int8 model on [the run's held-out ones]"
    )
    args = parser.parse_args(argv)
    options = ExportOptions(args.preprocess, args.int8, args.int8_method, args.max_drop, args.data)
    path = args.output or Path(FORMATS[args.format or "onnx"])
    environment.prepare()
    from resattn.inference.export.formats import export, export_recipe

    if _is_config(args.run):
        exported = export_recipe(args.run, path, args.format, options)
    else:
        exported = export(api.load(args.run, "cpu"), path, args.format, options)
    for line in exported.report.splitlines():
        print(printable(line))
    print(printable("; ".join(filter(None, [" ".join(["Wrote", *map(str, exported.files)]), exported.check]))))


def _is_config(name: str) -> bool:
    if Path(name, STORE).exists() or Path(name, INFO).exists():
        return False
    is_shipped = resources.files("resattn.configs").joinpath(f"{name}.yaml").is_file() and "/" not in name
    return is_shipped or Path(name).suffix.lower() in (".yaml", ".yml")


def _add_switch(parser: Parser, name: str, help: str) -> None:
    read = Option(name, bool).read
    parser.add_argument(f"--{name}", type=read, nargs="?", const=True, default=False, metavar="0|1", help=f"{help} [0]")
