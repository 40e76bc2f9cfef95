"""This package's error types."""

import re


class EngineError(Exception):
    """A fault in the options, a run's folder or the training itself that the user can fix."""


class DivergedError(EngineError):
    """The loss or a weight turned NaN or infinite."""


class Stopped(Exception):  # noqa: N818 (not an error)
    """A signal ended the run early, after it was saved."""


def cause_of(error: BaseException) -> str:
    """One line, without MXNet's stack trace and the place in its source."""
    lines = [line for line in str(error).splitlines() if line.strip() and not re.match(r"\s|Traceback|Stack tr", line)]
    return re.sub(r"MXNetError: |\[[\d:]+\] \S+:\d+: |Check failed: .*? ?: ", "", lines[0]).strip() if lines else ""
