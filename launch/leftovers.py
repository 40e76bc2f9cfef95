"""What a job could leave on a host, and its removal."""

import ctypes
import os
import shutil
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Have the kernel kill this process when the one that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def scratch_folder(job: str, agent: int) -> Path:
    """For sockets and heartbeats. Not under TMPDIR, which may be too long for a socket's 108 bytes."""
    return Path(f"/tmp/resattn-{job}-{agent}")


def remove_scratch(job: str, agent: int) -> None:
    shutil.rmtree(scratch_folder(job, agent), ignore_errors=True)
    for segment in Path("/dev/shm").glob(f"BytePS_*_{job}"):  # a GPU host's
        segment.unlink(missing_ok=True)


def kill_groups(leaders: Iterable[int], number: int = signal.SIGKILL) -> None:
    for leader in leaders:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, number)
