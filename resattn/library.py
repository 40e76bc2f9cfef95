"""The public names for training any Gluon net, and for reading records with DALI. docs/library.md explains them."""

from pathlib import Path

from resattn.launch import environment

environment.prepare()  # before MXNet is imported

from resattn.base.errors import EngineError, Stopped
from resattn.config.parsing import parse_flags
from resattn.config.settings import Settings
from resattn.data.dataset import Dataset, open_dataset
from resattn.data.loader import DaliLoader
from resattn.data.pipeline import Augmentation
from resattn.data.transform import EvalTransform
from resattn.distributed.cluster import Cluster
from resattn.distributed.startup import open_cluster
from resattn.loop.events import Callback, Report
from resattn.loop.run import Result, train_task
from resattn.loop.task import Batch, Progress, Task
from resattn.objectives.metric import Metric
from resattn.training.initial_weights import start_from
from resattn.training.loaders import make_loader

__all__ = [
    "Augmentation",
    "Batch",
    "Callback",
    "Cluster",
    "DaliLoader",
    "Dataset",
    "EngineError",
    "EvalTransform",
    "Metric",
    "Progress",
    "Report",
    "Result",
    "Settings",
    "Stopped",
    "Task",
    "fit",
    "make_loader",
    "open_cluster",
    "open_records",
    "parse_flags",
]


def open_records(prefix: str | Path, task: str = "") -> Dataset:
    """A packed set. `task` names the kind of target where neither a manifest nor the labels show it."""
    return open_dataset(prefix, task=task).with_channel_order()


def fit(task: Task, settings: Settings, cluster: Cluster) -> Result:
    """Train to the end, from rank 0's weights or from the checkpoint that `settings` name."""
    return train_task(
        task, settings, cluster, lambda: start_from(task.net, settings.init_from) if settings.init_from else None
    )
