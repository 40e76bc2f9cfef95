"""Silence warnings and output, safely beside other threads.

`warnings.catch_warnings` and `logging.disable` swap the whole process's settings. When two threads overlap, the second
puts back the first one's, and the caller's program stays silent for good.
"""

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar

_IGNORED = ContextVar[tuple[type[Warning], ...]]("ignored", default=())
_STDOUT = threading.RLock()


class _MatchesIgnored(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _IGNORED.get())


class IgnoredWarning(Warning, metaclass=_MatchesIgnored):
    """In a filter, whatever the current thread ignores. So the filter can stay, since it matches nothing otherwise."""


@contextmanager
def ignore_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    if not warnings.filters or warnings.filters[0][2] is not IgnoredWarning:
        warnings.simplefilter("ignore", IgnoredWarning)
    token = _IGNORED.set((*_IGNORED.get(), category))
    try:
        yield
    finally:
        _IGNORED.reset(token)


@contextmanager
def ignore_logged_warnings() -> Iterator[None]:
    """Also those of `logging.warning`, as MXNet's exporter and ONNX Runtime's quantiser call it."""

    def passes(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING or not _IGNORED.get()

    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)  # or that call would configure the caller's logging
    root.addFilter(passes)
    try:
        with ignore_warnings():
            yield
    finally:
        root.removeFilter(passes)
        root.removeHandler(placeholder)


@contextmanager
def silenced_stdout() -> Iterator[None]:
    """One thread at a time, so that each puts back the real one."""
    with _STDOUT, redirect_stdout(io.StringIO()):
        yield
