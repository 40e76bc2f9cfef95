"""Residual Attention Networks: pack images, train on them, and use the model. docs/python.md explains each name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from resattn import library
    from resattn.api import DataError, EngineError, NetError, Stopped, audit, fit, load, pack, train
    from resattn.inference.model import Model

__all__ = [
    "DataError",
    "EngineError",
    "Model",
    "NetError",
    "Stopped",
    "audit",
    "fit",
    "library",
    "load",
    "pack",
    "train",
]


def __getattr__(name: str) -> Any:
    """Each name is imported at its first use, so that the launcher's processes load neither NumPy nor MXNet."""
    if name not in __all__:
        raise AttributeError(f"module 'resattn' has no attribute {name!r}")
    if name == "library":
        return import_module("resattn.library")
    if name == "Model":
        import_module("resattn.launch.environment").prepare()
        return import_module("resattn.inference.model").Model
    return getattr(import_module("resattn.api"), name)


def __dir__() -> list[str]:
    return __all__
