"""The options of `export`, which are checked before a model is loaded, and its result."""

from dataclasses import dataclass
from pathlib import Path

from resattn.base.errors import EngineError

# Each with its default output.
FORMATS = {
    "onnx": "model.onnx",
    "timm": "model_timm",
    "torch": "model_torch",
    "safetensors": "model.safetensors",
    "mxnet": "model",
}
INT8_METHODS = ("auto", "static", "weights")
DEFAULT_MAX_DROP = 0.01


@dataclass(frozen=True)
class ExportOptions:
    preprocess: bool = False
    int8: bool = False
    int8_method: str | None = None
    max_drop: float | None = None
    data: Path | None = None

    def __post_init__(self) -> None:
        for name in "int8_method", "max_drop", "data":
            if getattr(self, name) is not None and not self.int8:
                raise EngineError(f"--{name.replace('_', '-')} has no effect without --int8")
        if self.int8_method not in (None, *INT8_METHODS):
            raise EngineError(f"--int8-method is {self.int8_method!r}; choose {', '.join(INT8_METHODS)}")
        if self.max_drop is not None and not 0 <= self.max_drop <= 1:
            raise EngineError(
                f"--max-drop is {self.max_drop:g}; give a fraction from 0 to 1, such as 0.02 for 2 points"
            )


@dataclass(frozen=True)
class Exported:
    files: list[Path]
    check: str = ""  # how the file was found to be right
    report: str = ""  # what quantisation changed
