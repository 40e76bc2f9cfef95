"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then, so that a long job is never silent."""

import sys
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 20


class _Lines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # "" would clear a bar
            print(self, file=sys.stderr, flush=True)
        return False  # tqdm then has no bar to clear


def progress(title: str, total: int | None = None, unit: str = "images") -> Any:
    """A tqdm bar, to use as a context manager."""
    options = {"desc": title, "total": total, "unit": f" {unit}", "leave": False}
    if sys.stderr.isatty():
        return tqdm(**options)
    wait = _SECONDS_BETWEEN_LINES
    return _Lines(**options, ncols=0, delay=wait, mininterval=wait, maxinterval=float("inf"), miniters=1)
