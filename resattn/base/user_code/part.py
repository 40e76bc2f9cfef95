"""The one way from FILE.py:FUNCTION to something that can be called, with the user's errors in one line."""

import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from resattn.base.errors import EngineError, cause_of
from resattn.base.spelling import suggestion
from resattn.base.user_code.keywords import from_words

CODE = "code"  # it has a folder for each part, since two files may share a name
SCRIPT = "script"
DIGESTS = "code"  # in a checkpoint's JSON, by part


class Signature(NamedTuple):
    name: str  # where the option gives only the file
    arguments: str


# The options that may name a file. Each has a second one for its keyword arguments.
PARTS = {
    "model": Signature("build", "outputs"),
    "loss": Signature("loss", "logits, targets"),
    "optimizer": Signature("optimizer", ""),
    "schedule": Signature("schedule", "progress"),
    "augment": Signature("augment", "images"),
    "callback": Signature("callback", "report"),
}
KWARGS = {option: f"{option}_kwargs" for option in PARTS}
_OWN_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<function>.*))?", re.IGNORECASE | re.DOTALL)
_IMPORTS = threading.RLock()  # the process has one sys.path and one sys.modules


def is_own(value: Any) -> bool:
    return isinstance(value, str) and bool(_OWN_FILE.fullmatch(value))


@dataclass(frozen=True)
class Part:
    option: str
    path: Path
    function: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def named(option: str, options: Mapping[str, Any]) -> "Part | None":
        """None unless this option names a file. The file is not opened."""
        value = options.get(option)
        if not (option in PARTS and isinstance(value, str) and (own := _OWN_FILE.fullmatch(value))):
            return None
        kwargs = from_words(options.get(KWARGS[option], ()))
        return Part(option, Path(own["path"]).expanduser(), own["function"] or PARTS[option].name, kwargs)

    def __str__(self) -> str:
        return f"{self.path}:{self.function}"

    def load(self) -> Callable[..., Any]:
        """Run the file, and return its function with the keyword arguments bound."""
        with self.opened() as function:
            return self.guarded(function)

    @contextmanager
    def opened(self) -> Iterator["partial[Any]"]:
        """As `load`, but the file's neighbours can still be imported within the block."""
        self.require_file()
        with _IMPORTS, _as_script(self.path) as module, self.reporting_errors():
            exec(compile(self.path.read_bytes(), module.__file__ or "", "exec"), vars(module))
            if not callable(function := getattr(module, self.function, None)):
                raise EngineError(
                    f"{self.path}: it defines no function {self.function}({PARTS[self.option].arguments})"
                )
            self._require_known_keywords(function)
            yield partial(function, **self.kwargs)

    def require_file(self) -> None:
        if not self.path.is_file():
            raise EngineError(f"{self.path}: no such file, which --{self.option} names")

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.reporting_errors()(function)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Turn any exception into one line that names the innermost frame in the user's own files."""
        try:
            yield
        except EngineError:
            raise
        except (Exception, SystemExit) as error:
            cause = error.msg if isinstance(error, SyntaxError) else cause_of(error)
            if isinstance(error, ModuleNotFoundError) and _is_sibling(error.name or "", self.path.parent):
                cause += "; import a neighbour at the top of the file, not inside a function"
            raise EngineError(f"{self._place_of(error)}: {type(error).__name__}: {cause}") from error

    def wrong_result(self, found: str, expected: str) -> EngineError:
        return EngineError(f"{self.path}: {self.function} returned {found}, not {expected}")

    def _place_of(self, error: BaseException) -> str:
        folder = self.path.absolute().parent
        frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if rewritten := getattr(error, "ag_error_metadata", None):  # DALI runs a rewritten copy of an augmentation
            frames += [(Path(frame.filename), frame.lineno) for frame in reversed(rewritten.translated_stack)]
        if isinstance(error, SyntaxError):
            frames.append((Path(error.filename or ""), error.lineno))
        own = [
            f"{self.path.parent / file.relative_to(folder)}, line {line}"
            for file, line in frames
            if file.is_relative_to(folder) and not {"site-packages", "dist-packages"} & set(file.parts)
            if not file.is_relative_to(Path(__file__).parents[2])
        ]
        return own[-1] if own else str(self.path)

    def _require_known_keywords(self, function: Callable[..., Any]) -> None:
        """Before the run, and not at the function's first call."""
        parameters = inspect.signature(function).parameters if self.kwargs else {}
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return
        for name in self.kwargs:
            if name not in parameters:
                hint = suggestion(name, parameters)
                raise EngineError(
                    f"{self.path}: {self.function} takes no {name}, which --{self.option}-kwargs sets{hint}"
                )


def parts_in(options: Mapping[str, Any]) -> list[Part]:
    return [part for option in PARTS if (part := Part.named(option, options))]


def without_paths(options: Mapping[str, Any]) -> dict[str, Any]:
    """For comparing options. A file may move, so its contents are compared apart."""
    return {**options, **{part.option: f"FILE.py:{part.function}" for part in parts_in(options)}}


@contextmanager
def _as_script(path: Path) -> Iterator[ModuleType]:
    """The file's siblings can be imported meanwhile. They are forgotten after, so a second run sees them afresh."""
    folder, module = path.absolute().parent, ModuleType(f"own_{path.stem}")
    module.__file__, before = str(path.absolute()), set(sys.modules)
    sys.path.insert(0, str(folder))
    sys.modules[module.__name__] = module
    try:
        yield module
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            top = name.partition(".")[0]
            if top == module.__name__ or (top not in before and _is_sibling(top, folder)):
                del sys.modules[name]


def _is_sibling(module: str, folder: Path) -> bool:
    return (folder / f"{module}.py").exists() or (folder / module / "__init__.py").exists()


def copied_parts(run: Path, options: Mapping[str, Any]) -> dict[str, str]:
    """The options that name a file of which the run has a copy, with that copy in the file's place."""
    copies = (replace(part, path=run / CODE / part.option / part.path.name) for part in parts_in(options))
    return {part.option: str(part) for part in copies if part.path.is_file()}
