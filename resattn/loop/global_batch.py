"""A resumed run keeps its global batch size on any number of workers, since its learning rate was chosen for that."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StoredBatch:
    """Each pair is a worker's batch size and its batches in a step."""

    last: tuple[int, int]
    first: tuple[int, int]  # as the run began, and so as its first command still gives them
    workers: int

    @staticmethod
    def of(info: dict[str, Any]) -> "StoredBatch":
        """From a checkpoint's JSON."""
        return StoredBatch(tuple(info["batch"]), tuple(info.get("first_batch", info["batch"])), info["workers"])

    @property
    def total(self) -> int:
        return math.prod(self.last) * self.workers

    def divided_among(self, workers: int) -> tuple[int, int] | None:
        """No batch is larger than the first, which is known to fit in memory. None if the total does not divide."""
        share, rest = divmod(self.total, workers)
        if rest:
            return None
        batch_size = max(size for size in range(1, self.first[0] + 1) if share % size == 0)
        return batch_size, share // batch_size

    def remedy(self, batch_size: int, workers: int) -> str:
        accumulate, rest = divmod(self.total, batch_size * workers)
        if not rest:
            return f"--accumulate {accumulate} would keep it"
        if pair := self.divided_among(workers):
            return f"a batch size of {pair[0]} with --accumulate {pair[1]} would keep it"
        return f"use a number of workers that divides {self.total}"
