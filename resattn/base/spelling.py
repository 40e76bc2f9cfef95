"""Words as people type them."""

import difflib
import re
from collections.abc import Iterable
from typing import Any


def normalize_name(word: Any) -> str:
    """Ignore letter case and the ways of joining words."""
    return re.sub(r"[-_\s]", "", str(word).lower())


def suggestion(word: str, known: Iterable[str]) -> str:
    spellings = {normalize_name(name): name for name in known}
    close = difflib.get_close_matches(normalize_name(word), spellings, 1)
    return f"; did you mean {spellings[close[0]]}?" if close else ""
