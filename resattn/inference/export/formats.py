"""Choose the exporter of a format, after checking the output's name. Each format has a file, to_FORMAT.py."""

from pathlib import Path

from resattn.base.errors import EngineError
from resattn.base.outputs import Name, check_outputs, remove_output, write_output
from resattn.config.parsing import configure
from resattn.config.resumed import own_script
from resattn.config.train_config import Config
from resattn.inference.export.folders import ExportedFolder
from resattn.inference.export.options import FORMATS, Exported, ExportOptions
from resattn.inference.export.to_mxnet import export_mxnet, mxnet_paths
from resattn.inference.export.to_onnx import export_onnx, script_path
from resattn.inference.export.to_safetensors import export_safetensors
from resattn.inference.export.to_timm import timm_folder
from resattn.inference.export.to_torch import recipe_folder, torch_folder
from resattn.inference.trained_model import TrainedModel
from resattn.model.checkpoint import peek_json
from resattn.model.exported_folder import CONFIG, SAFETENSORS

_OTHER_FORMATS = """
    .pt .pth .pt2 .ptl .torchscript .ckpt .pkl .npz .h5 .hdf5 .keras .pb .tflite .engine .trt .mlmodel .mlpackage .gguf
""".split()
_HASHES_OF_RELEASE_2 = "seen_images.npz"  # blurred training images can be rebuilt from it


def export(model: TrainedModel, path: Path, format: str | None, options: ExportOptions) -> Exported:
    """The format is the one that the name ends in, or else ONNX."""
    suffix = path.suffix.lower()
    if (format := format or ("safetensors" if suffix == ".safetensors" else "onnx")) not in FORMATS:
        raise EngineError(f"there is no format {format!r}; choose {', '.join(FORMATS)}")
    if suffix in _OTHER_FORMATS:
        raise EngineError(
            f"{path}: this name promises a format that resattn does not write; end it in .onnx or .safetensors"
        )
    if suffix[1:] in ("onnx", "safetensors") and format != suffix[1:] and (suffix, format) != (".onnx", "mxnet"):
        raise EngineError(f"{path}: this name promises another format than {format}; change one of them")
    for name in "preprocess", "int8":
        if getattr(options, name) and format != "onnx":
            raise EngineError(f"--{name} is for ONNX, and has no effect on {format}")
    weights = str(model.path).partition(":")[2]  # of NAME:WEIGHTS
    if format in ("timm", "torch"):
        _require_same_format(path, format)
        content = timm_folder(model) if format == "timm" else torch_folder(model)
        return _write_folder(path, content, [weights, weights and Path(weights, SAFETENSORS)])
    paths = mxnet_paths(path) if format == "mxnet" else [path]
    check_outputs("export", [*paths, script_path(path) if options.preprocess else None], [weights])
    if format == "onnx":
        return export_onnx(model, path, options)
    return export_mxnet(model, path) if format == "mxnet" else export_safetensors(model, path)


def export_recipe(name: str, folder: Path, format: str | None, options: ExportOptions) -> Exported:
    """`name` is a config's, as for `train --config`."""
    if format != "torch" or options != ExportOptions():
        raise EngineError(f"{name}: a config has no weights, so it takes only --format torch; or export a run")
    _require_same_format(folder, format)
    if (folder / SAFETENSORS).exists():
        raise EngineError(f"{folder}: it holds weights, which need its {CONFIG}; choose another folder")
    return _write_folder(folder, recipe_folder(name, configure(Config, name, {}), own_script(Path(name))), [name])


def _write_folder(folder: Path, content: ExportedFolder, inputs: list[Name]) -> Exported:
    """Other files in the folder stay. If one of ours cannot be replaced, none is."""
    files = {folder / name: each for name, each in content.files.items()}
    check_outputs("export", list(files), inputs)
    for path, each in files.items():
        write_output("export", path, each)
    for name in *content.outdated, _HASHES_OF_RELEASE_2:
        remove_output("export", folder / name)
    return Exported(list(files), content.note)


def _require_same_format(folder: Path, format: str) -> None:
    if (earlier := peek_json(folder, CONFIG).get("format")) in ("timm", "torch") and earlier != format:
        raise EngineError(f"{folder}: it holds an export for {earlier}; choose another folder")
