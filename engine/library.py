"""The public names for training any Gluon net. docs/library.md explains them."""

from engine.cluster.interface import Cluster
from engine.cluster.joining import open_cluster
from engine.config.parsing import parse_flags
from engine.config.settings import Settings
from engine.errors import EngineError, Stopped
from engine.loop.fitting import Result, fit
from engine.loop.task import Batch, Metric, Progress, Task

__all__ = [
    "Batch",
    "Cluster",
    "EngineError",
    "Metric",
    "Progress",
    "Result",
    "Settings",
    "Stopped",
    "Task",
    "fit",
    "open_cluster",
    "parse_flags",
]
