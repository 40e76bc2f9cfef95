"""The one place where an exception becomes a message and an exit status."""

import signal
import sys
import traceback

from data.errors import DataError
from engine.errors import EngineError, Stopped
from launch.errors import LaunchError
from launch.protocol import REFUSED, STOPPED
from net.errors import NetError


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
    elif isinstance(error, DataError | EngineError | LaunchError | NetError):
        message, status = str(error), REFUSED
    elif isinstance(error, OSError) and error.strerror:
        message, status = f"{error.filename}: {error.strerror}" if error.filename else error.strerror, REFUSED
    else:
        traceback.print_exception(error)
        return 1
    print(f"resattn: {message}", file=sys.stderr, flush=True)
    return status
