"""The loss and the metrics, exact over batches and workers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.distributed.cluster import Cluster
from resattn.loop.task import Batch, Loss, Network, Progress, Targets, Tensors, forward
from resattn.model.checkpoint import pack_arrays, unpack_arrays
from resattn.objectives.metric import Arrays, Metric

State = dict[str, np.ndarray]


class MetricAccumulator:
    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = metrics
        self._sums: State = defaultdict(lambda: np.zeros(2))  # a total and a count
        self._rows: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, outputs: Tensors, targets: Targets, losses: NDArray) -> None:
        """Blocks until the device has computed the arrays."""
        self.add_arrays(_to_numpy(outputs), _to_numpy(targets), losses.asnumpy())

    def add_arrays(self, outputs: Arrays, targets: Any, losses: np.ndarray) -> None:
        self._add_values("loss", losses)
        for metric in self._metrics:
            values = np.asarray(metric.measure(outputs, targets))
            if metric.summarize:
                self._rows[metric.name].append(values)
            else:
                self._add_values(metric.name, values)

    def state(self) -> State:
        sums = {f"sum/{name}": pair for name, pair in self._sums.items()}
        return sums | {f"rows/{name}": np.concatenate(rows) for name, rows in self._rows.items()}

    def merge(self, state: State) -> None:
        for key, array in state.items():
            kind, _, name = key.partition("/")
            if kind == "sum":
                self._sums[name] += array
            elif kind == "rows":
                self._rows[name].append(array)

    def result(self, cluster: Cluster) -> dict[str, Any]:
        """Each value over all workers, the same on every rank."""
        merged = MetricAccumulator(self._metrics)
        for message in cluster.gather(pack_arrays(self.state())):
            merged.merge(unpack_arrays(message))
        if not merged._sums:
            raise EngineError("there are no batches to score")
        values = {name: float(total / count) for name, (total, count) in merged._sums.items()}
        summaries = {m.name: m.summarize(np.concatenate(merged._rows[m.name])) for m in self._metrics if m.summarize}
        found = values | {name: np.asarray(summary).tolist() for name, summary in summaries.items()}
        return {name: found[name] for name in ("loss", *(metric.name for metric in self._metrics))}

    def _add_values(self, name: str, values: np.ndarray) -> None:
        self._sums[name] += (values.sum(dtype=np.float64), values.size)


def score(
    net: Network,
    batches: Iterable[Batch],
    loss: Loss,
    metrics: Sequence[Metric],
    progress: Progress,
    cluster: Cluster,
    dtype: str = "float32",
) -> dict[str, Any]:
    """Validate on every worker's batches."""
    accumulator = MetricAccumulator(metrics)
    for outputs, targets, losses in run_batches(net, batches, loss, progress, dtype):
        accumulator.add(outputs, targets, losses)
        cluster.note_progress()
    return accumulator.result(cluster)


def run_batches(
    net: Network, batches: Iterable[Batch], loss: Loss, progress: Progress, dtype: str
) -> Iterator[tuple[Tensors, Targets, NDArray]]:
    """Each batch's outputs, targets and losses. The next batch is queued first, so the device does not idle."""
    previous = None
    for batch in batches:
        outputs = forward(net, batch, dtype)
        latest = outputs, batch.targets, loss(outputs, batch.targets, progress)
        if previous:
            yield previous
        previous = latest
    if previous:
        yield previous


def _to_numpy(arrays: Targets) -> Any:
    if isinstance(arrays, Mapping):
        return {name: array.asnumpy() for name, array in arrays.items()}
    return tuple(array.asnumpy() for array in arrays)
