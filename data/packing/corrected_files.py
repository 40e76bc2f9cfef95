"""A cell of `audit`'s file column as the images that it names. It may also be spelt as in the label table."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from resattn.base.messages import printable
from resattn.data.sources.table import Row

_LINE_BREAK = re.compile(r"\r\n?|\n")
_ABSOLUTE = re.compile(r"[/\\]|[a-z0-9]+:[/\\]", re.I)
Index = dict[str, list[int]]


class ImageNames:
    """`base` is the start of the paths that the records' names leave out, and `root` is `--root`."""

    def __init__(self, rows: Sequence[Row], base: str, root: str) -> None:
        self._rows = rows
        self._starts = [os.path.join(root, ""), base] if root else [base]
        self._stored = [printable(row.path.removeprefix(base)) for row in rows]
        self._by_stored_name: Index = defaultdict(list)
        for at, name in enumerate(self._stored):
            self._by_stored_name[_key(name)].append(at)

    def find(self, cell: str) -> list[int]:
        """The positions of the rows that it may mean, by the most exact spelling that fits any."""
        # `audit` puts a quote before a name that a spreadsheet would run as a formula.
        for name in cell, cell.removeprefix("'"):
            if found := self._by_stored_name.get(_key(name)):
                return found
        parts = _parts(cell)
        whole, shortened = self._by_table_spelling
        # An absolute path may be from another machine, so only its end counts.
        starts = range(len(parts)) if _ABSOLUTE.match(cell) else [0]
        for start in starts:
            if found := whole.get("/".join(parts[start:])):
                return found
        return shortened.get("/".join(parts), [])

    def on_one_line(self, text: str) -> str:
        """A CSV's text with the line breaks in our names spelt out, so that they are not taken for a broken quote."""
        parts = {part for name in self._stored for part in name.split("/")}
        for part in filter(_LINE_BREAK.search, parts):
            quoted = _LINE_BREAK.sub("\n", part).replace('"', '""')
            text = text.replace(quoted, quoted.replace("\n", "\\n"))
        return text

    @cached_property
    def _by_table_spelling(self) -> tuple[Index, Index]:
        """The paths below the root, and all their endings. A table may also drop the extension."""
        whole: Index = defaultdict(list)
        shortened: Index = defaultdict(list)
        for at, row in enumerate(self._rows):
            if not row.listed_in:
                continue
            start = next(filter(row.path.startswith, self._starts), "")
            for path in row.path, os.path.splitext(row.path)[0]:
                whole["/".join(_parts(path.removeprefix(start)))].append(at)
                parts = _parts(os.path.abspath(path))
                for first in range(len(parts)):
                    shortened["/".join(parts[first:])].append(at)
        return whole, shortened


def _key(name: str) -> str:
    """macOS stores accents apart from their letters, and a table's cells lose the spaces around them."""
    return _LINE_BREAK.sub(r"\\n", unicodedata.normalize("NFC", name).strip())


def _parts(path: str) -> list[str]:
    folded = _key(printable(path)).casefold()
    return [part for part in re.split(r"[/\\]", folded) if part not in ("", ".", "..")]
