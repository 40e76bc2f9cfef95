"""Write record files from many processes, in order, and publish them atomically."""

import ctypes
import fcntl
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from io import BufferedWriter
from pathlib import Path
from typing import IO, BinaryIO, TypeVar

from resattn.base.errors import DataError
from resattn.base.files import atomic_replace, write_synced
from resattn.base.progress import progress
from resattn.data.records.recordio import encode_record

Item = TypeVar("Item")
Result = TypeVar("Result")
# Each has a line of JSON for each record: its source file, its group's number and name, or its box.
SIDECARS = (".names", ".groups", ".group_names", ".boxes")


class RecordWriter:
    """A `.rec` with its `.idx` and any of its `SIDECARS`, under temporary names until `publish`.

    It makes no file before it is used, so that its owner is ready to `discard` wherever a signal strikes.
    """

    def __init__(self, path: Path, sidecar_suffixes: Iterable[str] = ()) -> None:
        self.path = path
        self.size = 0
        self._endings = (".rec", ".idx", *sidecar_suffixes)

    @cached_property
    def files(self) -> dict[str, BufferedWriter]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return {ending: _temporary(self.path.with_suffix(ending)).open("wb") for ending in self._endings}

    def write(
        self, key: int, labels: Sequence[float], image: bytes, sidecars: Mapping[str, object] | None = None
    ) -> None:
        self.files[".idx"].write(f"{key}\t{self.size}\n".encode())
        self.size += self.files[".rec"].write(encode_record(key, labels, image))
        for ending, value in (sidecars or {}).items():
            self.files[ending].write(f"{json.dumps(value)}\n".encode())

    def finish(self) -> None:
        for file in self.files.values():
            if not file.closed:
                _sync_and_close(file)

    def discard(self) -> None:
        for ending in self._endings:
            with suppress(OSError):  # it was never made, or has been published
                _temporary(self.path.with_suffix(ending)).unlink()
        for file in vars(self).get("files", {}).values():
            file.raw.close()  # a flush would fail again on a full disk


def publish(
    writers: Sequence[RecordWriter], manifest: tuple[Path, str] | None = None, earlier: Iterable[Path] = ()
) -> None:
    """Delete the `earlier` set's files, and rename the temporary ones.

    Indexes go first and come last, so a mixed set is never readable. The manifest comes before the records, so that
    it lists whatever a crash leaves.
    """
    for writer in writers:
        writer.finish()
    with ExitStack() as at_end:
        if manifest:
            write_synced(at_end.enter_context(atomic_replace(manifest[0])), manifest[1].encode())
        for path in *(writer.path.with_suffix(".idx") for writer in writers), *earlier:
            path.unlink(missing_ok=True)
    for writer in writers:
        for path in (writer.path.with_suffix(ending) for ending in writer.files if ending != ".idx"):
            _temporary(path).replace(path)
    for index in (writer.path.with_suffix(".idx") for writer in writers):
        _temporary(index).replace(index)


@contextmanager
def sole_writer(prefix: Path) -> Iterator[None]:
    """Keep a second packer off the prefix, and let SIGTERM wait until the temporary files are gone."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    lock = prefix.with_name(f".{prefix.name}.lock")
    with _unwinding_on_sigterm(), lock.open("w") as file:
        if not _try_lock(file, lock):
            raise DataError(f"{prefix}: another process is packing it; wait for that one, or choose another prefix")
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


def _try_lock(file: IO[str], lock: Path) -> bool:
    """filelock would leave its file beside the user's records."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), lock.stat())  # its last holder may just have removed it
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:  # a file system without locks, as Lustre can be mounted
        return True


class _Terminated(BaseException):
    pass


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    def resend_signal(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised during a fork's hooks or a finalizer, so the signal has to come again."""
        if lost.exc_type is not _Terminated:
            report(lost)
            return
        signal.signal(signal.SIGTERM, unwind)
        threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGTERM)).start()

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM):
        yield  # the signal is somebody else's to handle
        return
    report, sys.unraisablehook = sys.unraisablehook, resend_signal
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # a container's first process outlives the signal
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.unraisablehook = report


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def map_in_order(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], processes: int, title: str, chunk: int = 16
) -> Generator[Result, None, None]:
    """Run `work` on chunks of the items, with a progress bar and a bounded number of results in memory."""
    chunks = (items[start : start + chunk] for start in range(0, len(items), chunk))
    results = map(work, chunks) if processes == 1 else _map_in_pool(work, chunks, processes)
    with progress(title, len(items)) as bar:
        for done in results:
            bar.update(len(done))
            yield from done


def _map_in_pool(work: Callable[[Item], Result], items: Iterator[Item], processes: int) -> Iterator[Result]:
    # The pool's own map would run ahead of a slow disk without bound.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _init_pool_process)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 3 * processes:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
        pool.shutdown()
    except BrokenProcessPool as error:
        raise DataError("a packing process was killed, perhaps for lack of memory; lower --num-thread") from error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def keep_freed_memory() -> None:
    """glibc would return each image's pages to the kernel, and fresh ones cost half as much as decoding.

    This cannot be undone, so it is for our own processes alone.
    """
    trim_threshold, mmap_threshold = -1, -3
    for limit in trim_threshold, mmap_threshold:
        ctypes.CDLL(None).mallopt(limit, 32 << 20)


def _init_pool_process() -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it does."""
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _temporary(path: Path) -> Path:
    """Hidden, since a browser calls an unfinished download NAME.part."""
    return path.with_name(f".{path.name}.part")


def _sync_and_close(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    file.close()
