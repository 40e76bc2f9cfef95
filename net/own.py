"""A net or a loss from the user's own file: `--model mine.py:build` and `--loss mine.py:loss`."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from mxnet.gluon import HybridBlock
from mxnet.ndarray import NDArray

from resattn.net.errors import NetError
from resattn.net.graph import require_storable
from resattn.net.nodes import trace
from resattn.net.registry import split_file_name
from resattn.net.shapes import cause_of

_IMPORTS = threading.RLock()  # the process has one sys.path and one sys.modules


def build_from_file(path: Path, function: str, outputs: int) -> HybridBlock:
    with _function_in(path, function, "--model", "outputs") as build:
        if not isinstance(net := build(outputs), HybridBlock):
            raise NetError(f"{path}: {function} returned a {type(net).__name__}, not a Gluon HybridBlock")
        require_storable(trace(net), f"{path}: the net")
    return net


def load_loss_function(name: str) -> Callable[[NDArray, NDArray], NDArray] | None:
    """None for the name of a built-in loss."""
    if not (own := split_file_name(name)):
        return None
    path, function_name = own[0], own[1] or "loss"
    with _function_in(path, function_name, "--loss", "logits, targets") as function:
        pass

    def checked(logits: NDArray, targets: NDArray) -> NDArray:
        with _reporting_errors(path):
            losses = function(logits, targets)
        if not isinstance(losses, NDArray) or losses.shape not in ((len(logits),), (len(logits), 1)):
            found = f"shape {losses.shape}" if isinstance(losses, NDArray) else f"a {type(losses).__name__}"
            raise NetError(f"{path}: {function_name} returned {found}, not an NDArray with a loss for each image")
        return losses.reshape(-1)

    return checked


@contextmanager
def _function_in(path: Path, name: str, flag: str, arguments: str) -> Iterator[Callable[..., Any]]:
    if not path.is_file():
        raise NetError(f"{path}: no such file, which {flag} names")
    with _IMPORTS, _as_script(path) as module, _reporting_errors(path):
        exec(compile(path.read_bytes(), module.__file__ or "", "exec"), vars(module))
        if not callable(function := getattr(module, name, None)):
            raise NetError(f"{path}: it defines no function {name}({arguments})")
        yield function


@contextmanager
def _as_script(path: Path) -> Iterator[ModuleType]:
    """The file's siblings can be imported meanwhile. They are forgotten after, so a second run sees them afresh."""
    folder, module = path.absolute().parent, ModuleType(f"own_net_{path.stem}")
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


@contextmanager
def _reporting_errors(path: Path) -> Iterator[None]:
    """Turn any exception into one line that names the innermost frame in the user's own files."""
    folder = path.absolute().parent
    try:
        yield
    except NetError:
        raise
    except (Exception, SystemExit) as error:
        frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        cause = cause_of(error)
        if isinstance(error, SyntaxError):
            frames, cause = [*frames, (Path(error.filename or ""), error.lineno)], error.msg
        own = [
            f"{path.parent / file.relative_to(folder)}, line {line}"
            for file, line in frames
            if file.is_relative_to(folder) and not {"site-packages", "dist-packages"} & set(file.parts)
            if not file.is_relative_to(Path(__file__).parents[1])
        ]
        raise NetError(f"{own[-1] if own else path}: {type(error).__name__}: {cause}") from error


def _is_sibling(module: str, folder: Path) -> bool:
    return (folder / f"{module}.py").exists() or (folder / module / "__init__.py").exists()
