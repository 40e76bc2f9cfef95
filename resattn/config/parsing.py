"""Flags and YAML files into a config, and a config back into YAML."""

import argparse
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from resattn import configs
from resattn.base.errors import EngineError
from resattn.base.spelling import normalize_name, suggestion
from resattn.base.user_code.keywords import merged
from resattn.base.user_code.part import KWARGS, Part, is_own
from resattn.config.arguments import Parser
from resattn.config.option import Option, options_of
from resattn.config.resumed import RUN_FILE, code_beside, refuse_changed_code, refuse_foreign_code, stored_options
from resattn.config.settings import Settings
from resattn.config.yaml_file import dump_yaml, read_pairs

Kind = TypeVar("Kind", bound=Settings)
_SHIPPED = Path(configs.__file__).resolve().parent
# What other trainers call our options.
_OTHER_TRAINERS_NAMES = dict.fromkeys(("lrsteps", "lrdecayepoch", "lrstepepochs", "decaymilestones"), "--milestones")


def parse_flags(kind: type[Kind], argv: Sequence[str] | None = None, **defaults: Any) -> Kind:
    """Flags win over the `--config` file, that over the options of a resumed run, and those over `defaults`."""
    flags = read_flags(kind, argv, defaults)
    return configure(kind, flags.pop("config", None), flags, defaults)


def read_flags(kind: type[Settings], argv: Sequence[str] | None, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that the user typed, as text."""
    known = options_of(kind)
    parsed, unknown = _parser(known, defaults).parse_known_args(argv)
    if unknown:
        word = unknown[0].partition("=")[0]
        raise EngineError(f"{word} is no option{_hint(word, (each.flag for each in known.values()))}")
    return vars(parsed)


def configure(
    kind: type[Kind], file: str | Path | None, given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Kind:
    """`given` wins over a YAML file or shipped config, that over a resumed run's options, and those over `defaults`."""
    given, recipe = (read_keywords(kind, each or {}) for each in (given, defaults))
    path = _locate(str(file)) if file else None
    in_file = _read_config(path, kind) if path else {}
    if path:
        refuse_changed_code(path, {name: value for name, value in in_file.items() if name not in given})
    below = overlay(kind, recipe, in_file)
    values = overlay(kind, below, given)
    typed, fixed = {*in_file, *given}, set()
    if path and path.resolve().parent == _SHIPPED:
        # It must agree with a resumed run, but does not change that run's length or batch size.
        recipe, typed, fixed = below, {*given}, {name for name in in_file if not options_of(kind)[name].may_change}
    source, stored = stored_options(values.get("save_dir", ""), values.get("resume", ""))
    if not source:
        return kind(**values, typed=frozenset(values.keys() & typed), recipe=recipe)
    asked = {name: value for name, value in values.items() if name in typed | fixed | {"save_dir", "resume"}}
    values = overlay(kind, _read_stored(source, stored, kind), asked)
    restored = frozenset(values.keys() - asked.keys())
    refuse_foreign_code(source, {name: values[name] for name in restored})
    return kind(**values, typed=restored | (asked.keys() & typed), recipe=recipe, restored=restored)


def overlay(kind: type[Settings], below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merge, with `above` winning. Options in `below` that it contradicts or leaves without effect are dropped."""
    lengths = {"epochs", "steps"} if above.keys() & {"epochs", "steps"} else set()
    values = {name: value for name, value in below.items() if name not in lengths} | dict(above)
    for part, kwargs in KWARGS.items():
        before, now = Part.named(part, below), Part.named(part, values)
        is_another_function = before and now and before.function != now.function
        if is_another_function and kwargs not in above:
            values.pop(kwargs, None)
        elif above.get(kwargs) and not is_another_function:
            values[kwargs] = merged(below.get(kwargs, ()), above[kwargs])
    already = {clash.message for clash in kind.clashes_in(below)}
    while True:
        caused = (clash for clash in kind.clashes_in(values) if clash.message not in already)
        overridable = [name for clash in caused for name in clash.overridable if name in values and name not in above]
        if not overridable:
            return values
        del values[overridable[0]]


def with_proposals(config: Kind, proposals: Mapping[str, Any], resolved: Mapping[str, Any]) -> Kind:
    """The config with the proposals wherever the user has given no value, and with `resolved` in any case."""
    values = {name: getattr(config, name) for name in options_of(type(config))}
    given = {name: value for name, value in values.items() if config.is_given(name)}
    proposed = read_keywords(type(config), proposals)
    below = {name: value for name, value in values.items() if config.changes(name)}
    chosen = overlay(type(config), below, proposed | given)
    return type(config)(**{**chosen, **resolved}, typed=frozenset(given), recipe={**config.recipe, **proposed})


def read_by_option(path: Path, kind: type[Settings]) -> list[tuple[Option, Any]]:
    """A YAML file whose keys are options."""
    try:
        return _by_option(kind, read_pairs(path))
    except EngineError as error:
        raise EngineError(f"{path}: {error}") from None


def to_dict(config: Settings) -> dict[str, Any]:
    """The options for YAML or JSON. The run's folder is left out, so that the result can start a new run."""
    left_out = ["save_dir", "resume"]
    if config.save_dir and config.changes("log_dir") and _is_within(config.log_dir, config.save_dir):
        left_out.append("log_dir")
    values = {name: getattr(config, name) for name in options_of(type(config)) if name not in left_out}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def to_line(config: Settings) -> str:
    """The options that differ from their defaults."""
    known = options_of(type(config))
    return " ".join(
        f"{name}={known[name].show(value)}" for name, value in to_dict(config).items() if config.changes(name)
    )


def to_yaml(config: Settings) -> str:
    return dump_yaml(to_dict(config))


def _is_within(path: str, folder: str) -> bool:
    return Path(path).resolve().is_relative_to(Path(folder).resolve())


def _read_config(path: Path, kind: type[Settings]) -> dict[str, Any]:
    try:
        values = _without_another_runs_folder(read_pairs_as_options(read_pairs(path), kind))
        return values | code_beside(path, values)
    except EngineError as error:
        raise EngineError(f"{path}: {error}") from None


def _read_stored(source: Path, stored: Mapping[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """A program with fewer options leaves the others aside."""
    known = options_of(kind).keys() - {"save_dir", "resume"}
    try:
        return _without_another_runs_folder(read_keywords(kind, {name: stored[name] for name in known & stored.keys()}))
    except EngineError as error:
        raise EngineError(f"{source}: {error}") from None


def _without_another_runs_folder(values: dict[str, Any]) -> dict[str, Any]:
    """The runs of grids and studies used to store their own folder as `log_dir`."""
    if "log_dir" in values and not values.get("save_dir") and Path(values["log_dir"], RUN_FILE).exists():
        del values["log_dir"]
    return values


def read_pairs_as_options(pairs: Iterable[Sequence[Any]], kind: type[Settings]) -> dict[str, Any]:
    """Keys and values as YAML gives them."""
    return {
        each.name: each.default if value in ("", "~", "null") and not each.default else each.read(value)
        for each, value in _by_option(kind, pairs)
    }


def read_keywords(kind: type[Settings], keywords: Mapping[str, Any], others: Iterable[str] = ()) -> dict[str, Any]:
    """`others` are the caller's own keywords, which a mistyped one may have meant."""
    pairs = _by_option(kind, keywords.items(), others)
    return {each.name: each.default if value is None else each.read(value) for each, value in pairs}


def _hint(word: str, known: Iterable[str]) -> str:
    known = list(known)
    is_split_size = re.fullmatch(
        r"(val|valid|validation|test)(fraction|frac|split|size|pct|share)", normalize_name(word)
    )
    if is_split_size and "val_fraction" not in known:  # it sounds like --val-ratio, which is the crop
        return "; to hold out more images, give --val-fraction to im2rec or fit"
    meant = "val_fraction" if is_split_size else _OTHER_TRAINERS_NAMES.get(normalize_name(word))
    if meant:
        return f"; did you mean {meant}?"
    return suggestion(word, known)


def _by_option(
    kind: type[Settings], pairs: Iterable[Sequence[Any]], others: Iterable[str] = ()
) -> list[tuple[Option, Any]]:
    known = options_of(kind)
    spellings = {normalize_name(word): each for each in known.values() for word in (each.name, *each.aliases)}
    found: dict[str, tuple[Option, Any]] = {}
    empty = ""
    for key, value in pairs:
        if empty:  # even if this key is an option, as `epsilon` is
            raise EngineError(f"{empty} is empty; indent {key} if it belongs there, or else remove {empty}")
        if (each := spellings.get(normalize_name(key))) is None:
            hint = "; put a space after the colon" if ":" in str(key) else _hint(str(key), [*known, *others])
            raise EngineError(f"{key} is no option{hint}")
        if each.name in found:
            raise EngineError(f"{each.name} is set twice")
        found[each.name] = each, value
        empty = key if each.is_keywords and isinstance(value, str) and not value else ""
    return list(found.values())


def _locate(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}
    if Path(name).is_file():
        return Path(name)
    with suppress(KeyError):
        return shipped[name.removeprefix("configs/").removesuffix(".yaml")]
    raise EngineError(f"{name}: no such file, and not one of the shipped configs: {', '.join(shipped)}")


class _OnlyOne(argparse.Action):
    """A later flag replaces an earlier one, but whoever names two of these parts expects both to run."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if is_own(earlier := getattr(namespace, self.dest, None)) and is_own(value) and earlier != value:
            raise EngineError(f"{flag} is given twice, as {earlier} and {value}; name one function that calls both")
        setattr(namespace, self.dest, value)


def _parser(known: dict[str, Option], defaults: Mapping[str, Any]) -> Parser:
    parser = Parser(argument_default=argparse.SUPPRESS)
    parser.usage = "%(prog)s [--config FILE] [--OPTION VALUE ...]"
    parser.add_argument(
        "--config", "-c", metavar="FILE", help="a YAML file of options, or a shipped config's name; flags win"
    )
    groups = {title: parser.add_argument_group(title) for title in dict.fromkeys(o.group for o in known.values())}
    hidden = parser.add_argument_group()
    for each in known.values():
        shape: dict[str, Any] = {"dest": each.name, "metavar": _placeholder(each)}
        if each.takes_several:
            shape |= {"nargs": "+", "action": "extend" if each.is_keywords else "store"}
        elif each.kind is bool or each.auto:
            shape |= {"nargs": "?", "const": each.auto or True}
        elif each.name in ("augment", "callback"):
            shape |= {"action": _OnlyOne}
        text = f"{describe(each)} [{each.show(defaults.get(each.name, each.default))}]".replace("%", "%%")
        groups[each.group].add_argument(each.flag, *each.aliases, help=text, **shape)
        if "_" in each.name:
            hidden.add_argument(f"--{each.name}", help=argparse.SUPPRESS, **shape)
    return parser


def _placeholder(each: Option) -> str:
    if each.is_keywords:
        return "NAME=VALUE"
    return {bool: "0|1", int: "N", float: "X"}.get(each.kind, "NAME" if each.choices else "TEXT")


def describe(each: Option) -> str:
    choices = f": {each.listed_choices()}" if each.choices else ""
    return each.help + choices
