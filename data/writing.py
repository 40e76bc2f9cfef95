"""Write record files from many processes, in order, so that they appear whole or not at all."""

import ctypes
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import BinaryIO, TypeVar

from tqdm import tqdm

from data.recordio import encode_record

Item = TypeVar("Item")
Result = TypeVar("Result")


class RecordWriter:
    """One `.rec`/`.idx` pair, under draft names until `publish`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        self._records = _draft(path).open("wb")
        self._index = _draft(path.with_suffix(".idx")).open("wb")

    def write(self, key: int, labels: Sequence[float], image: bytes) -> None:
        self._index.write(f"{key}\t{self.size}\n".encode())
        self.size += self._records.write(encode_record(key, labels, image))

    def finish(self) -> None:
        for file in self._records, self._index:
            if not file.closed:
                _sync_and_close(file)

    def discard(self) -> None:
        for file in self._records, self._index:
            Path(file.name).unlink(missing_ok=True)
            file.raw.close()  # a flush would fail again on a full disk


def publish(writers: Sequence[RecordWriter], manifest: tuple[Path, str] | None = None) -> None:
    """Give the drafts their names. Indexes go first and come last, so a mixed set is never readable."""
    for writer in writers:
        writer.finish()
    if manifest:
        with _draft(manifest[0]).open("wb") as file:
            file.write(manifest[1].encode(errors="backslashreplace"))
            _sync_and_close(file)
    indexes = [writer.path.with_suffix(".idx") for writer in writers]
    for index in indexes:
        index.unlink(missing_ok=True)
    for path in [*(writer.path for writer in writers), *(manifest[:1] if manifest else []), *indexes]:
        _draft(path).replace(path)


def map_in_order(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], processes: int, title: str, chunk: int = 16
) -> Iterator[Result]:
    """Run `work` on chunks of the items, with a progress bar and a bounded number of results in memory."""
    _keep_freed_memory()
    chunks = (items[start : start + chunk] for start in range(0, len(items), chunk))
    results = map(work, chunks) if processes == 1 else _map_in_pool(work, chunks, processes)
    with tqdm(total=len(items), desc=title, unit=" images", disable=None, leave=False) as bar:
        for done in results:
            bar.update(len(done))
            yield from done


def _map_in_pool(work: Callable[[Item], Result], items: Iterator[Item], processes: int) -> Iterator[Result]:
    # The pool's own map would run ahead of a slow disk without bound.
    with ProcessPoolExecutor(processes, initializer=_follow_parent) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 3 * processes:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _keep_freed_memory() -> None:
    """glibc would return each image's pages to the kernel, and fresh ones cost half as much as decoding."""
    trim_threshold, mmap_threshold = -1, -3
    for limit in trim_threshold, mmap_threshold:
        ctypes.CDLL(None).mallopt(limit, 32 << 20)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _draft(path: Path) -> Path:
    return path.with_name(f"{path.name}.part")


def _sync_and_close(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    file.close()
