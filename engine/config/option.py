"""One option: its description, and the reading of its value from text or YAML."""

import difflib
import math
import re
import typing
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any

from engine.errors import EngineError

_TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class About:
    group: str
    help: str
    aliases: tuple[str, ...] = ()
    choices: tuple[Any, ...] = ()
    within: str = ""  # an interval such as "[0, 1)", for a number or for each number of a list
    length: int = 0  # of a list, where it is fixed
    needs: tuple[str, ...] = ()  # it has an effect only if one of these holds: "mix_up", or "loss=focal|mse"
    bare: str = ""  # what the flag means without a value
    free: bool = False  # may change when a run is resumed


def option(default: Any, group: str, help: str, **about: Any) -> Any:
    return field(default=default, metadata={"about": About(group, help, **about)})


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def plain(word: Any) -> str:
    """Ignore letter case and the ways of joining words."""
    return re.sub(r"[-_\s]", "", str(word).lower())


def suggestion(word: str, known: Iterable[str]) -> str:
    spellings = {plain(name): name for name in known}
    close = difflib.get_close_matches(plain(word), spellings, 1)
    return f"; did you mean {spellings[close[0]]}?" if close else ""


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    default: Any
    about: About

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    def read(self, value: Any) -> Any:
        """The value in its proper type, or an error that names the option."""
        items = value if isinstance(value, list | tuple) else [value]
        if self.default in ("", ()) and list(map(plain, items)) == ["none"]:
            return self.default
        try:
            if typing.get_origin(self.type) is not tuple:
                return self._read_one(value, self.type)
            words = [word for item in items for word in re.split(r"[,;\s]+", str(item).strip("[]() ")) if word]
            if self.about.bare and list(map(plain, words)) == [self.about.bare]:
                return ()
            if words and self.about.length not in (0, len(words)) or not words and self.default and not self.about.bare:
                raise ValueError(f"{self.about.length or 'one or more'} values")
            return tuple(self._read_one(word, typing.get_args(self.type)[0]) for word in words)
        except ValueError as error:
            raise EngineError(f"{self.flag} is {value!r}, and takes {error}") from None

    def show(self, value: Any) -> str:
        """The text that `read` takes for this value."""
        if isinstance(value, tuple | list):
            return ",".join(map(str, value)) or self.about.bare or "none"
        return str(int(value) if isinstance(value, bool) else value) or "none"

    def applies(self, values: dict[str, Any]) -> bool:
        conditions = (need.partition("=") for need in self.about.needs)
        holding = (values[name] in among.split("|") if among else bool(values[name]) for name, _, among in conditions)
        return not self.about.needs or any(holding)

    def requirement(self) -> str:
        conditions = (need.partition("=") for need in self.about.needs)
        return " or ".join(f"{flag_of(name)} {among.replace('|', '/')}".strip() for name, _, among in conditions)

    def _read_one(self, value: Any, kind: type) -> Any:
        if isinstance(value, list | tuple | dict):
            raise ValueError("one value")
        if kind is bool:
            if plain(value) not in _TRUTH:
                raise ValueError("0 or 1")
            return _TRUTH[plain(value)]
        result = self._read_text(str(value)) if kind is str else self._read_number(value, kind)
        if not self.about.choices:
            return result
        for choice in self.about.choices:
            if plain(choice) == plain(result):
                return choice
        raise ValueError(
            ", ".join(map(str, self.about.choices)) + suggestion(str(result), map(str, self.about.choices))
        )

    def _read_text(self, text: str) -> str:
        if self.about.bare and text.lower() in _TRUTH:
            return self.about.bare if _TRUTH[text.lower()] else ""
        return text

    def _read_number(self, value: Any, kind: type) -> float:
        noun = "a whole number" if kind is int else "a number"
        try:
            number = float(str(value))
        except ValueError:
            raise ValueError(noun) from None
        if not math.isfinite(number) or (kind is int and not number.is_integer()):
            raise ValueError(noun)
        if within := self.about.within:
            low, high = map(float, within[1:-1].split(","))
            if not (low < number < high or (number, within[0]) == (low, "[") or (number, within[-1]) == (high, "]")):
                raise ValueError(f"{noun} in {within}")
        return int(number) if kind is int else number


def options_of(kind: type) -> dict[str, Option]:
    described: tuple[Field[Any], ...] = fields(kind)
    return {each.name: Option(each.name, each.type, each.default, each.metadata["about"]) for each in described}
