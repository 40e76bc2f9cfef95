"""Images without labels, for a teacher to label: packed into a temporary file, and read along with a split."""

import tempfile
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import print_remark
from resattn.data.images import Storage, store
from resattn.data.records.record_writer import RecordWriter, map_in_order, publish
from resattn.data.records.recordio import RecordFile
from resattn.data.sources.archives import Archives
from resattn.data.sources.tree import File
from resattn.data.split import Split
from resattn.data.targets.classes import ClassForm


def pack_unlabelled(source: Path, storage: Storage, processes: int, on_progress: Callable[[], None]) -> Split:
    """All images in a folder or archive, at any depth. The records live as long as their open descriptors."""
    with tempfile.TemporaryDirectory(prefix="resattn-") as folder, closing(Archives(Path(folder))) as archives:
        files, writer = list(archives.open_path(source).images()), RecordWriter(Path(folder, "unlabelled.rec"))
        with closing(map_in_order(partial(_store_each, storage), files, processes, "unlabelled")) as results:
            for key, (file, result) in enumerate(zip(files, results, strict=True)):
                on_progress()
                if isinstance(result, str):
                    print_remark("skipped", f"{file.path}: {result}")
                else:
                    writer.write(key, [0], result)
        if not writer.size:
            raise DataError(f"{source}: it holds no readable image; --unlabelled takes a folder or an archive")
        publish([writer])
        return Split([RecordFile(writer.path)], ClassForm(), ["unlabelled"])


def _store_each(storage: Storage, files: Sequence[File]) -> list[bytes | str]:
    """Each file's bytes for a record, or why it cannot be read."""
    results: list[bytes | str] = []
    for file in files:
        try:
            results.append(store(file.read(), storage)[0])
        except DataError as error:
            results.append(str(error))
    return results


class ConcatSplit(Split):
    """Several splits one after the other. Each image's label is its position, by which its targets are looked up."""

    def __init__(self, *splits: Split | None) -> None:
        parts = list(filter(None, splits))
        vars(self).update(vars(parts[0].subset(np.arange(0))))
        self._parts, self._starts = parts, list(accumulate(map(len, parts), initial=0))
        self._strata = np.concatenate([part.strata for part in parts])
        self.hashes = self._looks_different = None
        self.labels = self._numbers = np.arange(self._starts[-1])

    @property
    def strata(self) -> np.ndarray:
        return self._strata[self._numbers]

    def locate(self, position: int) -> tuple[RecordFile, int]:
        part, within = self._part_of(position)
        return part.locate(within)

    def image_for_dali(self, position: int) -> bytes:
        part, within = self._part_of(position)
        return part.image_for_dali(within)

    def _part_of(self, position: int) -> tuple[Split, int]:
        number = self._numbers.item(position)
        index = bisect_right(self._starts, number) - 1
        return self._parts[index], number - self._starts[index]
