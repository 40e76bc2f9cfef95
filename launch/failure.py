"""The one place where an exception becomes a message and an exit status."""

import atexit
import errno
import os
import re
import signal
import sys
import traceback
from contextlib import suppress

from resattn.base.errors import DataError, EngineError, LaunchError, NetError, Stopped
from resattn.launch.protocol import FAILED, REFUSED, STOPPED

_USER_ERRORS = DataError | EngineError | LaunchError | NetError
# A restart would only meet these again. Any other fault of a disk or a network may pass.
_PERMANENT_ERRORS = (
    "ENOENT EACCES EPERM EEXIST EISDIR ENOTDIR EROFS ENOSPC EDQUOT EFBIG ENAMETOOLONG ELOOP EINVAL ENOEXEC".split()
)
_NO_MEMORY = re.compile(
    r"out of memory|failed to allocate|can't allocate|cannot allocate|bad_alloc|_ALLOC_FAILED|larger than 2\^31", re.I
)


def report(error: BaseException) -> int:
    """Print what the user needs to know, and return the status to exit with."""
    if isinstance(error, SystemExit):
        if not isinstance(error.code, str):
            return error.code or 0
        message, status = error.code, 1
    elif isinstance(error, KeyboardInterrupt):
        message, status = "interrupted", 128 + signal.SIGINT
    elif isinstance(error, BrokenPipeError):  # as after `| head`
        return 128 + signal.SIGPIPE
    elif isinstance(error, Stopped):
        return STOPPED  # rank 0 has logged it
    elif any(map(_is_out_of_memory, _causes(error))):
        advice = "lower --batch-size (--accumulate keeps the global batch) or --input-size, or choose a smaller net"
        message, status = f"out of memory; {advice}", REFUSED
        atexit.register(_drain_mxnet)
    elif isinstance(error, _USER_ERRORS):
        message, status = str(error), _status(error)
    elif isinstance(error, OSError) and error.strerror:
        message, status = _describe(error), _status(error)
    else:
        traceback.print_exception(error)
        return FAILED
    print(f"resattn: {message}", file=sys.stderr, flush=True)
    return status


def _describe(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):  # a failed `write` does not name its file
        temporary = os.environ.get("TMPDIR") or "/tmp"
        return f"{error.strerror}; free some room where the output goes, or in {temporary}, or set TMPDIR elsewhere"
    return str(error.strerror)


def _drain_mxnet() -> None:
    """Queued operators fail in the same way, and MXNet's own exit hook, which runs later, would print that."""
    if mx := sys.modules.get("mxnet"):
        with suppress(mx.MXNetError):
            mx.nd.waitall()


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error else []


def _is_out_of_memory(error: BaseException) -> bool:
    """Only their text tells MXNet's and DALI's errors apart."""
    return isinstance(error, MemoryError) or (
        not isinstance(error, _USER_ERRORS) and bool(_NO_MEMORY.search(str(error)))
    )


def _status(error: BaseException) -> int:
    codes = [errno.errorcode.get(each.errno) for each in _causes(error) if isinstance(each, OSError) and each.errno]
    return FAILED if any(code not in _PERMANENT_ERRORS for code in codes) else REFUSED
