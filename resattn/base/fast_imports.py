"""All that we change about how libraries are imported.

`fast_imports` patches private names of MXNet 1.9.1 and DALI 1.34 while they load, which saves three quarters of their
import time. It costs their operators' `help()`, so only commands use it. GluonCV takes a second, and needs OpenCV's
system libraries, so training loads its schedulers alone.
"""

import gc
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from resattn.base.quiet import ignore_warnings

Function = Callable[..., Any]
_GLUONCV = threading.Lock()  # the process has one sys.modules


@contextmanager
def fast_imports() -> Iterator[None]:
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        gc.disable()  # it would search all that has been imported, again and again
        try:
            with _PATCHES[module.__name__]():
                super().exec_module(module)
        finally:
            gc.freeze()
            gc.enable()


@contextmanager
def _patch_mxnet() -> Iterator[None]:
    """MXNet writes and compiles thousands of functions for its operators, of which a run calls a few dozen."""
    base: Any = importlib.import_module("mxnet.base")
    register, register_numpy = base._init_op_module, base._init_np_op_module
    base._init_op_module = lambda root, module, make: register(root, module, partial(_deferred, make))
    base._init_np_op_module = lambda make_op_func, **names: register_numpy(
        make_op_func=partial(_deferred, make_op_func), **names
    )
    # The first two serve its FeedForward model and SciPy's sparse arrays. Without the third, distutils is Python's own.
    with hidden("sklearn", "scipy", "setuptools"):
        yield


def _deferred(make: Function, handle: Any, operator: str, name: str) -> Function:
    made = cache(partial(make, handle, operator, name))

    def function(*arguments: Any, **named: Any) -> Any:
        return made()(*arguments, **named)

    function.__name__, function.__doc__ = name, ""
    return function


@contextmanager
def _patch_dali_operators() -> Iterator[None]:
    """DALI writes a signature and two docstrings for each."""
    signatures, docs = (importlib.import_module(f"nvidia.dali.ops.{name}") for name in ("_signatures", "_docs"))
    vars(signatures)["_call_signature"] = lambda *_, **__: None
    vars(docs).update(dict.fromkeys(["_docstring_generator_fn", "_docstring_generator_call"], lambda _: ""))
    yield


_PATCHES = {"mxnet": _patch_mxnet, "nvidia.dali.ops": _patch_dali_operators}


def import_gluoncv() -> ModuleType:
    """With PyTorch hidden from it: we use only its MXNet half, and it refuses to load beside PyTorch 2."""
    from PIL import ImageFile

    with _GLUONCV, hidden("torch"), ignore_warnings():
        load_truncated = ImageFile.LOAD_TRUNCATED_IMAGES
        import gluoncv

        ImageFile.LOAD_TRUNCATED_IMAGES = load_truncated  # GluonCV turns it on
    return gluoncv


@cache
def import_schedulers() -> ModuleType:
    """`gluoncv.utils.lr_scheduler`, which needs nothing else of its package."""
    package = find_spec("gluoncv")
    assert package and package.origin
    spec = spec_from_file_location("lr_scheduler", Path(package.origin).parent / "utils/lr_scheduler.py")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def hidden(*packages: str) -> Iterator[None]:
    """Meanwhile, importing these fails as if they were not installed."""
    loaded = {name: sys.modules[name] for name in packages if name in sys.modules}
    sys.modules.update(dict.fromkeys(packages))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in packages:
            del sys.modules[name]
        sys.modules.update(loaded)
