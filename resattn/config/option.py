"""One option: its description, and the reading of its value from text, YAML or Python."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from annotated_types import Interval
from pydantic import ConfigDict, TypeAdapter, ValidationError

from resattn.base.errors import EngineError
from resattn.base.spelling import normalize_name, suggestion
from resattn.base.user_code.keywords import to_words
from resattn.base.user_code.part import KWARGS, PARTS, is_own

NonNegativeInt = Annotated[int, Interval(ge=0)]
PositiveInt = Annotated[int, Interval(ge=1)]
NonNegativeFloat = Annotated[float, Interval(ge=0)]
PositiveFloat = Annotated[float, Interval(gt=0)]
Probability = Annotated[float, Interval(ge=0, le=1)]
Decay = Annotated[float, Interval(ge=0, lt=1)]
Factor = Annotated[float, Interval(gt=0, lt=1)]
Fraction = Annotated[float, Interval(gt=0, le=1)]
Side = Annotated[int, Interval(ge=0, le=4096)]
Size = Side | tuple[Side, Side]  # or a height and a width
SwitchOrAuto = bool | Literal["auto"]

UNKNOWN_FRACTION = 0.05  # the default of `fit` and `threshold`
OWN_FILE = "FILE.py"  # among the values of an `Is`, any file of the user's
_SWITCH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


class Is:
    """A condition on another option: that it is set or, if values are given, that it has one of them."""

    def __init__(self, name: str, *among: str, called: str = "") -> None:
        self.name, self.among = name, among
        self._called = called or "/".join(value for value in among if value != "auto")

    def holds(self, values: Mapping[str, Any]) -> bool:
        value = values[self.name]
        if not self.among:
            return bool(value)
        return value in self.among or (OWN_FILE in self.among and is_own(value))

    def __str__(self) -> str:
        return f"{flag_of(self.name)} {self._called}".strip()


@dataclass(frozen=True)
class Option:
    name: str
    type: Any  # of one value, which may be a Literal or have an Interval, or a tuple of such
    default: Any = None
    group: str = ""
    help: str = ""
    aliases: tuple[str, ...] = ()
    needs: tuple[Is, ...] = ()  # it has an effect only if one of these holds
    auto: str = ""  # the word that lets resattn choose the value; also what the bare flag means
    may_change: bool = False  # when a run is resumed

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def is_list(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def is_keywords(self) -> bool:
        return self.name in KWARGS.values()

    @property
    def takes_several(self) -> bool:
        return self.is_list or self.type is Size

    @property
    def item(self) -> Any:
        return get_args(self.type)[0] if self.takes_several or self.type is SwitchOrAuto else self.type

    @property
    def choices(self) -> tuple[Any, ...]:
        return get_args(self.item) if get_origin(self.item) is Literal else ()

    @property
    def kind(self) -> Any:
        """bool, int, float or str."""
        return type(self.choices[0]) if self.choices else next(iter(get_args(self.item)), self.item)

    def read(self, value: Any) -> Any:
        """The value in its proper type, or an error that names the option."""
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        items = list(value) if isinstance(value, Iterable) and not isinstance(value, str | dict) else [value]
        if self.default in ("", ()) and list(map(normalize_name, items)) == ["none"]:
            return self.default
        if self.type is SwitchOrAuto and normalize_name(value) == "auto":
            return "auto"
        if self.name in PARTS and is_own(value):
            return value
        try:
            if self.is_keywords:
                return to_words(items)
            if self.type is Size:
                return self._read_size(items)
            return self._read_list(items) if self.is_list else self._read_one(value)
        except ValueError as error:
            shown = repr(value) if len(repr(value)) < 80 else f"{value!r:.76} ..."
            raise EngineError(f"{self.flag} is {shown}, and takes {error}") from None

    def show(self, value: Any) -> str:
        """The text that `read` takes for this value."""
        if isinstance(value, tuple | list):
            return ",".join(map(str, value)) or self.auto or "none"
        return str(int(value) if isinstance(value, bool) else value) or "none"

    def applies(self, values: Mapping[str, Any]) -> bool:
        return not self.needs or any(need.holds(values) for need in self.needs)

    def requirement(self) -> str:
        return " or ".join(map(str, self.needs))

    def listed_choices(self) -> str:
        own = ", or your own as FILE.py:FUNCTION" if self.name in PARTS else ""
        return ", ".join(map(str, self.choices)) + own

    def _read_list(self, items: list[Any]) -> tuple[Any, ...]:
        words = [word for item in items for word in re.split(r"[,;\s]+", str(item).strip("[]() ")) if word]
        if self.auto and list(map(normalize_name, words)) in ([self.auto], []):
            return ()
        slots = get_args(self.type)
        if ... not in slots and len(words) != len(slots):
            raise ValueError(f"{len(slots)} values")
        return tuple(map(self._read_one, words))

    def _read_size(self, items: list[Any]) -> int | tuple[int, ...]:
        sides = tuple(map(self._read_one, re.split(r"[x×*,\s]+", " ".join(map(str, items)).strip("[]() ").lower())))
        if len(sides) > 2 or (len(sides) == 2 and 0 in sides):
            raise ValueError("one side, or a height and a width")
        return sides if len(set(sides)) > 1 else sides[0]

    def _read_one(self, value: Any) -> Any:
        if isinstance(value, list | tuple | dict):
            raise ValueError("one value")
        if self.kind is str and not self.choices:
            switch = _SWITCH.get(str(value).lower()) if self.auto else None
            if switch is None:
                return str(value)
            return self.auto if switch else ""
        parsed: Any = str(value).strip()
        if self.kind in (int, float):
            with suppress(ValueError):
                parsed = float(parsed)  # 1e3 is a whole number too
        choices = {normalize_name(choice): choice for choice in self.choices}
        try:
            return _validator(self.item).validate_python(choices.get(normalize_name(value), parsed))
        except ValidationError as error:
            raise ValueError(self._expected(str(value), error.errors()[0]["type"])) from None

    def _expected(self, text: str, error_type: str) -> str:
        if self.choices:
            return self.listed_choices() + suggestion(text, map(str, self.choices))
        switch = "0, 1 or auto" if self.type is SwitchOrAuto else "0 or 1"
        noun = {bool: switch, int: "a whole number", float: "a number"}[self.kind]
        if not error_type.startswith(("greater", "less")):
            return noun
        bounds = get_args(self.item)[1]
        low = f"[{bounds.ge}" if bounds.ge is not None else f"({'-inf' if bounds.gt is None else bounds.gt}"
        high = f"{bounds.le}]" if bounds.le is not None else f"{'inf' if bounds.lt is None else bounds.lt})"
        return f"{noun} in {low}, {high}"


def option(default: Any, group: str, help: str, **about: Any) -> Any:
    return field(default=default, metadata={"group": group, "help": help, **about})


def kwargs_of(part: str, group: str, **about: Any) -> Any:
    """The option that holds the keyword arguments of a part from the user's file."""
    help = f"keyword arguments for your own {flag_of(part)}, as NAME=VALUE"
    return option((), group, help, needs=(Is(part, OWN_FILE),), **about)


def options_of(kind: type) -> dict[str, Option]:
    described = [each for each in fields(kind) if each.metadata]
    return {each.name: Option(each.name, each.type, each.default, **each.metadata) for each in described}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@cache
def _validator(item: Any) -> TypeAdapter[Any]:
    return TypeAdapter(item, config=ConfigDict(allow_inf_nan=False))
