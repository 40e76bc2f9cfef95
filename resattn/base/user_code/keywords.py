"""Keyword arguments for a user's function, as in timm's `--model-kwargs`.

They are stored as sorted words, `name=literal`, which keep their types through flags, YAML and JSON.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

_CONSTANTS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("None", "null", "~"), None),  # "none" stays text, as in reduction=none
}
_BEFORE_A_NAME = re.compile(r"[,;\s]+(?=\w+\s*=)")


def to_words(items: Iterable[Any]) -> tuple[str, ...]:
    """Each item is a mapping, or text such as `a=1 b=relu`. A ValueError says what was expected."""
    found: dict[str, Any] = {}
    for item in items:
        for name, value in _pairs_in(item):
            if not str(name).isidentifier():
                raise ValueError("NAME=VALUE for each keyword argument, or in YAML {NAME: VALUE}")
            if name in found:
                raise ValueError(f"{name} only once")
            found[name] = value
    return tuple(f"{name}={found[name]!r}" for name in sorted(found))


def from_words(words: Iterable[str]) -> dict[str, Any]:
    return {name: parse_value(text) for name, _, text in (word.partition("=") for word in words)}


def merged(below: Iterable[str], above: Iterable[str]) -> tuple[str, ...]:
    by_name = {word.partition("=")[0]: word for word in (*below, *above)}
    return tuple(by_name[name] for name in sorted(by_name))


def parse_value(value: Any) -> Any:
    """Text becomes the number, switch or Python literal that it spells, if any. Nothing is executed."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(parse_value, value))
    if isinstance(value, Mapping):
        return {key: parse_value(each) for key, each in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        return _parse_text(value.strip())
    if value is not None and not isinstance(_parse_text(repr(value)), int | float):
        raise ValueError("numbers, text and lists of these as values")
    return value


def _parse_text(text: str) -> Any:
    for spelling in text, text.lower():
        if spelling in _CONSTANTS:
            return _CONSTANTS[spelling]
    for parse in int, float, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    return text


def _pairs_in(item: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(item, Mapping):
        yield from parse_value(item).items()
    elif literals := _as_in_a_call(str(item)):
        yield from literals
    else:
        for word in _BEFORE_A_NAME.split(str(item).strip(",; ")):
            name, equals, text = word.partition("=")
            yield name.strip() if equals and text.strip() else "", parse_value(text)


def _as_in_a_call(text: str) -> list[tuple[Any, Any]]:
    """Python's parser knows where a quoted value ends, whatever is in it."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            return [(each.arg, ast.literal_eval(each.value)) for each in call.keywords]
    return []
