"""The column that an option names, and the refusal when that is not clear."""

from collections.abc import Sequence

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.targets.form import Column
from resattn.data.words import plain


def split_commas(wanted: Sequence[str], headings: Sequence[str]) -> list[str]:
    """`a,b` is two columns, unless it is a heading."""
    parts = []
    for text in wanted:
        parts += [text] if text in headings else text.split(",")
    return [part.strip() for part in parts]


def find_column(headings: Sequence[str], wanted: str) -> int | None:
    """By its heading, exactly or loosely, or by its number from 1."""
    if not wanted:
        return None
    found = [at for at, heading in enumerate(headings) if heading == wanted]
    is_jmespath = "[]" in wanted or "||" in wanted  # and so no loose spelling
    if not found and plain(wanted) and not is_jmespath:
        found = [at for at, heading in enumerate(headings) if plain(heading) == plain(wanted)]
    if not found and wanted.isdecimal() and 0 < int(wanted) <= len(headings):
        return int(wanted) - 1
    return found[0] if len(found) == 1 else None


def choose_column(path: str, columns: Sequence[Column], role: str, wanted: str, candidates: Sequence[int]) -> int:
    """The wanted column, or else the only candidate."""
    if wanted:
        at = find_column([column.heading for column in columns], wanted)
    else:
        at = candidates[0] if len(candidates) == 1 else None
    if at is None:
        raise DataError(unclear(path, columns, role, wanted, candidates))
    return at


def unclear(path: str, columns: Sequence[Column], role: str, wanted: str = "", candidates: Sequence[int] = ()) -> str:
    problem = f"no single column is called {wanted!r}" if wanted else f"cannot tell which column holds the {role}"
    choices = [_offer(columns, at) for at in candidates or range(len(columns))]
    return f"{path}: {problem}; give --{role}-column one of {some(choices, 45)}"


def _offer(columns: Sequence[Column], at: int) -> str:
    """A column without a heading of its own is offered by its number, with a sample value."""
    heading = columns[at].heading
    is_unique = sum(column.heading == heading for column in columns) == 1
    if heading and is_unique:
        return repr(heading)
    sample = next(filter(None, columns[at].cells), "")
    return f"{at + 1} (such as {sample[:30]!r})"
