"""JSON lines over a pair of pipes. Sending never blocks, since the other end may be cut off."""

import json
import os
from contextlib import suppress
from typing import Any

_MARK = b"resattn:"  # a login shell may print lines of its own


class Channel:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._received, self._unsent = b"", bytearray()
        os.set_blocking(outgoing, False)

    def send(self, **message: Any) -> None:
        self._unsent += b"\n" + _MARK + json.dumps(message).encode() + b"\n"
        self.flush()

    def flush(self) -> None:
        with suppress(BlockingIOError):
            while self._unsent:
                del self._unsent[: os.write(self._outgoing, self._unsent)]

    def receive(self) -> list[dict[str, Any]]:
        """Call it when there is something to read. Raises EOFError once the other end has gone."""
        if not (chunk := os.read(self._incoming, 1 << 16)):
            raise EOFError
        *lines, self._received = (self._received + chunk).split(b"\n")
        return [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
