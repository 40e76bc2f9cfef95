"""Match labels to names: numbers or codes to the lines of a file, and what a person typed to the set's own names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from resattn.base.errors import DataError
from resattn.base.spelling import suggestion
from resattn.data.targets.form import NUMBER
from resattn.data.words import is_heading_of_names

Key = TypeVar("Key")
_KEY_FIRST = re.compile(r"""["']?(?P<key>[^\s,;:"']+)["']?\s*[\s,;:]\s*["']?(?P<name>.+?)["']?,?""")
_KEY_LAST = re.compile(r"""["']?(?P<name>.+?)["']?\s*[\s,;:]\s*(?P<key>\d+),?""")


def names_for(labels: Collection[str], lines: Sequence[str], drops_unused_codes: bool = False) -> dict[str, str]:
    """A name for every label, in the order of the lines, or nothing if they do not fit.

    A line is a key and a name, either way round. Or it is a bare name, and its place gives the number: from 0, or
    from 1 where the highest label needs that.
    """
    if not labels or not set(labels).isdisjoint(lines):
        return {}
    spellings = {_bare(label): label for label in labels}
    candidates = [_keyed(lines, pattern) for pattern in (_KEY_FIRST, _KEY_LAST)]
    candidates += [{name: name for name in names.values()} for names in candidates]  # the labels are named already
    candidates += [_by_place(spellings, lines)]
    if all(line.isdecimal() for line in lines):  # the labels themselves, in another spelling
        candidates = [{_bare(line): line for line in lines}]
    fitting = next((names for names in candidates if spellings.keys() <= names.keys()), {})
    _refuse_shuffled_numbers(fitting, lines)
    are_codes = not all(map(str.isdecimal, fitting))
    if drops_unused_codes and are_codes:  # a vocabulary may have thousands
        fitting = {key: name for key, name in fitting.items() if key in spellings}
    return {spellings.get(key, key): name for key, name in distinct(fitting).items()}


def off_by_one_warnings(labels: Collection[str], lines: Sequence[str]) -> list[str]:
    """Bare names of which the first or the last has no image would also fit if each were moved by one."""
    numbers = {_bare(label) for label in labels}
    names = _by_place(numbers, lines)
    if "0" not in names:
        return []
    are_named_by_place = list(names_for(labels, lines).values()) == list(distinct(names).values())
    if not are_named_by_place:
        return []
    first, last = names["0"], str(len(names) - 1)
    remedy = "put each name's number before it, as in"
    if "0" not in numbers:
        return [f"the names count from 0, and no image is {first!r}; if they count from 1, {remedy} '1 {first}'"]
    if last not in numbers and len(names) == len(lines):
        return [f"no image is {names[last]!r}; if {first!r} is a heading, take it out, or else {remedy} '0 {first}'"]
    return []


def distinct(names: Mapping[Key, str]) -> dict[Key, str]:
    """Two classes may share a name, as a bird and a machine do in ImageNet. They stay two."""
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def name_meant(typed: str, names: Sequence[str], noun: str) -> str:
    """The one name that a corrected label spells, exactly or loosely."""
    if typed in names:
        return typed
    alike = [name for name in names if loosely(name) == loosely(typed)]
    if len(alike) != 1:
        hint = suggestion(typed, names) or "; write one of them, or `drop` to leave the image out"
        raise DataError(f"has {typed!r}, which is no {noun} of the set{hint}")
    return alike[0]


def loosely(name: str) -> str | float:
    """A spreadsheet turns 007 into 7, and true into TRUE."""
    number = name.replace(",", ".")
    return float(number) if NUMBER.fullmatch(number) else name.casefold()


def _refuse_shuffled_numbers(names: Mapping[str, str], lines: Sequence[str]) -> None:
    """`grade 2`, `grade 0`, `grade 1` may be names in the labels' order, or each end in its label."""
    share_a_name = 2 * len(set(names.values())) <= len(names)
    if not share_a_name or not all(map(str.isdecimal, names)):
        return
    numbers = list(map(int, names))
    places = [list(range(first, first + len(numbers))) for first in (0, 1)]
    is_shuffled = sorted(numbers) in places and numbers not in places
    if is_shuffled:
        line = lines[-len(numbers)]
        raise DataError(
            f"is the number in {line!r} its label, or part of its name? "
            f"Put each label before a name of its own, as in '{min(numbers)} {line}'"
        )


def _by_place(numbers: Collection[str], lines: Sequence[str]) -> dict[str, str]:
    """A first line such as `class_name` is a heading, unless the labels need it as a name."""
    may_have_heading = lines and is_heading_of_names(lines[0])
    starts = (1, 0) if may_have_heading else (0,)
    for start in starts:
        for first in 0, 1:
            names = {str(number): line for number, line in enumerate(lines[start:], first)}
            if all(number in names for number in numbers):
                return names
    return {}


def _keyed(lines: Sequence[str], pattern: re.Pattern[str]) -> dict[str, str]:
    matches = [match for line in lines if (match := pattern.fullmatch(line))]
    if len(matches) < len(lines) - 1:
        return {}
    if all(match["key"].isdecimal() for match in matches[1:]):  # then any other first line is a header
        matches = [match for match in matches if match["key"].isdecimal()]
    return {_bare(match["key"]): match["name"] for match in matches}


def _bare(key: str) -> str:
    """A number without its leading zeros."""
    if not key.isdecimal():
        return key
    return key.lstrip("0") or "0"
