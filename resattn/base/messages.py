"""What packing tells the user on its way."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from resattn.base.errors import DataError

Kind = Literal["note", "warning", "skipped"]
Listener = Callable[[Kind, str], None]
_EXAMPLES = 5


def print_remark(kind: Kind, text: str) -> None:
    """Notes go to standard output; warnings and unreadable files go to standard error."""
    lead = {"note": "", "warning": "warning: ", "skipped": "skipped "}[kind]
    print(lead + text, file=sys.stdout if kind == "note" else sys.stderr, flush=True)


def say(*lines: str) -> None:
    """At once, since a long step may follow."""
    for line in lines:
        print(line, flush=True)


@dataclass(frozen=True)
class Remarks:
    listener: Listener = print_remark
    strict: bool = False  # an unreadable file is an error
    in_full: bool = False  # name all that is left out, and not only the first few

    def note(self, text: str) -> None:
        self.listener("note", printable(text))

    def notes(self, texts: Sequence[str]) -> None:
        shown = texts if self.in_full else texts[: 2 * _EXAMPLES]
        for text in shown:
            self.note(text)
        if len(shown) < len(texts):
            self.note(f"... and {len(texts) - len(shown)} more such lines, which --dry-run shows")

    def warn(self, text: str) -> None:
        self.listener("warning", printable(text))

    def skip(self, path: str, cause: str) -> None:
        if self.strict:
            raise DataError(f"{path}: {cause}")
        self.listener("skipped", printable(f"{path}: {cause}"))

    def leave_out(self, noun: str, why: str, places: Sequence[str]) -> None:
        if places:
            self.note(self.with_list(f"Left out: {counted(len(places), noun)} {why}".rstrip(), places))

    def with_list(self, text: str, items: Sequence[str]) -> str:
        """The first few items in brackets, or all of them, each on a line."""
        if self.in_full and len(items) > _EXAMPLES:
            return "\n  ".join([f"{text}:", *items])
        return f"{text} ({some(items)})"


def some(names: Sequence[str], most: int = _EXAMPLES) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8. They are spelled out, as in `caf\\xe9`."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")
