"""The faults that a user can fix. Each is shown as one line, without a traceback."""

import re


class DataError(Exception):
    """A fault in images, lists or records."""


class NetError(Exception):
    """A fault in the choice of network or in a weights file."""


class LaunchError(Exception):
    """A fault in the machine or the launch command."""


class EngineError(Exception):
    """A fault in the options, a run's folder or the training itself."""


class DivergedError(EngineError):
    """The loss or a weight turned NaN or infinite."""


class Stopped(Exception):  # noqa: N818 (not an error)
    """A signal ended the run early, after it was saved."""


def cause_of(error: BaseException) -> str:
    """One line, without MXNet's stack trace and the place in its source."""
    lines = [line for line in str(error).splitlines() if line.strip() and not re.match(r"\s|Traceback|Stack tr", line)]
    return re.sub(r"MXNetError: |\[[\d:]+\] \S+:\d+: |Check failed: .*? ?: ", "", lines[0]).strip() if lines else ""
