"""Flags and YAML files into a config, and a config back into YAML."""

import argparse
import typing
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml

import configs
from engine.config.arguments import Parser
from engine.config.option import Option, options_of, plain, suggestion
from engine.config.settings import Settings
from engine.errors import EngineError

Kind = TypeVar("Kind", bound=Settings)


def parse_flags(kind: type[Kind], argv: Sequence[str] | None = None, **defaults: Any) -> Kind:
    """Flags win over the `--config` file, and that over `defaults`."""
    known = options_of(kind)
    parser = _parser(known, defaults)
    parsed, unknown = parser.parse_known_args(argv)
    if unknown:
        word = unknown[0].partition("=")[0]
        raise EngineError(f"{word} is no option{suggestion(word, (each.flag for each in known.values()))}")
    flags = vars(parsed)
    stored = read_config(flags.pop("config"), kind) if "config" in flags else {}
    return kind(**overlay(kind, overlay(kind, defaults, stored), flags))


def overlay(kind: type[Settings], below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """`above` wins, and takes with it the options below that it leaves without an effect."""
    known = options_of(kind)
    before = {name: each.read(below.get(name, each.default)) for name, each in known.items()}
    after = before | {name: known[name].read(value) for name, value in above.items()}
    displaced = {name for name, each in known.items() if each.applies(before) and not each.applies(after)}
    if above.keys() & {"epochs", "steps"}:
        displaced |= {"epochs", "steps"}
    return {name: value for name, value in below.items() if name not in displaced} | above


def read_config(name: str, kind: type[Settings]) -> dict[str, Any]:
    """The options in a YAML file, or in the shipped config of that name."""
    path = _locate(name)
    values = {}
    for each, value in read_by_option(path, kind):
        try:
            values[each.name] = each.default if value in ("", "~", "null") and not each.default else each.read(value)
        except EngineError as error:
            raise EngineError(f"{path}: {error}") from None
    return values


def read_by_option(path: Path, kind: type[Settings]) -> list[tuple[Option, Any]]:
    """A YAML mapping whose keys are options. Values stay text, since YAML 1.1 misreads `1e-4`, `010` and `no`."""
    try:
        loader = yaml.BaseLoader(path.read_bytes())
        root = loader.get_single_node()
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise EngineError(f"{path}: expected lines of `option: value`")
        pairs = [[loader.construct_object(node, deep=True) for node in pair] for pair in (root.value if root else [])]
    except yaml.YAMLError as error:
        raise EngineError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    known = options_of(kind)
    spellings = {plain(word): each for each in known.values() for word in (each.name, *each.about.aliases)}
    found: dict[str, tuple[Option, Any]] = {}
    for key, value in pairs:
        if (each := spellings.get(plain(key))) is None:
            raise EngineError(f"{path}: {key} is no option{suggestion(str(key), known)}")
        if each.name in found:
            raise EngineError(f"{path}: {each.name} is set twice")
        found[each.name] = each, value
    return list(found.values())


def to_plain(config: Settings) -> dict[str, Any]:
    """Every option that decides the result, for YAML or JSON. Where the run lay is left out, so it can be repeated."""
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(config).items()}
    return {name: value for name, value in values.items() if name not in ("save_dir", "resume")}


def to_line(config: Settings) -> str:
    known = options_of(type(config))
    return " ".join(f"{name}={known[name].show(value)}" for name, value in to_plain(config).items())


def to_yaml(config: Settings) -> str:
    return yaml.safe_dump(to_plain(config), sort_keys=False, default_flow_style=None, allow_unicode=True)


def _locate(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(Path(configs.__file__).parent.glob("*.yaml"))}
    if Path(name).is_file():
        return Path(name)
    with suppress(KeyError):
        return shipped[name.removeprefix("configs/").removesuffix(".yaml")]
    raise EngineError(f"{name}: no such file, and not one of the shipped configs: {', '.join(shipped)}")


def _parser(known: dict[str, Option], defaults: dict[str, Any]) -> Parser:
    parser = Parser(argument_default=argparse.SUPPRESS)
    parser.usage = "%(prog)s [--config FILE] [--OPTION VALUE ...]"
    parser.add_argument(
        "--config", metavar="FILE", help="a YAML file of options, or a shipped config's name; flags win"
    )
    groups = {title: parser.add_argument_group(title) for title in dict.fromkeys(o.about.group for o in known.values())}
    hidden = parser.add_argument_group()
    for each in known.values():
        shape: dict[str, Any] = {"dest": each.name, "metavar": placeholder(each)}
        if typing.get_origin(each.type) is tuple:
            shape["nargs"] = "+"
        elif each.type is bool or each.about.bare:
            shape |= {"nargs": "?", "const": each.about.bare or True}
        text = f"{describe(each)} [{each.show(defaults.get(each.name, each.default))}]".replace("%", "%%")
        groups[each.about.group].add_argument(each.flag, *each.about.aliases, help=text, **shape)
        if "_" in each.name:
            hidden.add_argument(f"--{each.name}", help=argparse.SUPPRESS, **shape)
    return parser


def placeholder(each: Option) -> str:
    item = next(iter(typing.get_args(each.type)), each.type)
    return {bool: "0|1", int: "N", float: "X"}.get(item, "NAME" if each.about.choices else "TEXT")


def describe(each: Option) -> str:
    choices = f": {', '.join(map(str, each.about.choices))}" if each.about.choices else ""
    return each.about.help + choices
