"""Ends a worker that waits for ever. Blocked on a dead peer, Python runs no signal handler, but threads run."""

import os
import sys
import threading
import time

from resattn.base.errors import EngineError
from resattn.launch.protocol import DEFAULT_TIMEOUT, HEARTBEAT_SECONDS, STALLED, TIMEOUT, write_heartbeat


class Watchdog:
    def __init__(self) -> None:
        try:
            self._timeout = float(os.environ.get(TIMEOUT, DEFAULT_TIMEOUT))
        except ValueError:
            raise EngineError(f"{TIMEOUT} is {os.environ[TIMEOUT]!r}, and takes seconds") from None
        self._progress = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def note_progress(self) -> None:
        self._progress += 1

    def stop(self) -> None:
        """Stop timing out. The heartbeat goes on, since the program may have more to do alone."""
        self._timeout = float("inf")

    def _watch(self) -> None:
        seen, since = -1, time.monotonic()
        while True:
            write_heartbeat(self._progress)
            if self._progress != seen:
                seen, since = self._progress, time.monotonic()
            elif time.monotonic() - since > self._timeout:
                cause = "a worker or server is dead, frozen, cut off or never arrived"
                print(f"resattn: no progress for {self._timeout:g} s: {cause}", file=sys.stderr, flush=True)
                os._exit(STALLED)
            time.sleep(HEARTBEAT_SECONDS)
