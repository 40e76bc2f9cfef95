"""What training asks of a cluster, and the cluster of one process."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import mxnet as mx

from resattn.base.errors import EngineError

Value = TypeVar("Value")


class Cluster:
    """One process. Subclasses join several; all ranks must then make the same calls in the same order."""

    rank = 0
    size = 1

    def __init__(self, device: mx.Context) -> None:
        self.device = device

    def sum(self, name: str, array: mx.nd.NDArray) -> mx.nd.NDArray:
        """The sum over all ranks, without waiting for it. A name keeps its shape and type."""
        return array

    def sum_in_place(self, name: str, array: mx.nd.NDArray) -> None:
        """`sum` in place. An earlier `sum` under this name must have been made, and have finished."""

    def gather(self, message: bytes) -> list[bytes]:
        """Every rank's message, in the order of the ranks."""
        return [message]

    def make_trainer(
        self, parameters: mx.gluon.ParameterDict, optimizer: Any, compression: str, topk_fraction: float
    ) -> mx.gluon.Trainer:
        """A trainer whose `allreduce_grads` sums over the ranks."""
        refuse_compression(compression)
        return mx.gluon.Trainer(parameters, optimizer, kvstore=None)

    def note_progress(self) -> None:
        """Called during long work without an exchange, so that it is not taken for a hang."""

    def broadcast(self, make: Callable[[], bytes]) -> bytes:
        """What `make` returns on rank 0, which alone calls it."""
        return self.gather(make() if self.rank == 0 else b"")[0]

    def broadcast_json(self, make: Callable[[], Value]) -> Value:
        """`broadcast` for any value that JSON can hold."""
        return json.loads(self.broadcast(lambda: json.dumps(make()).encode()))

    def require_same(self, facts: dict[str, Any]) -> None:
        first, *others = map(json.loads, self.gather(json.dumps(facts).encode()))
        for rank, theirs in enumerate(others, 1):
            for name in first:
                if theirs.get(name) != first[name]:
                    raise EngineError(
                        f"rank {rank} differs from rank 0 in {name}: {theirs.get(name)} and {first[name]}"
                    )


def refuse_compression(compression: str) -> None:
    if compression != "none":
        raise EngineError("--compression needs BytePS servers to send to; start the job with `resattn launch`")
