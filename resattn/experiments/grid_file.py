"""A grid's file: the options that its runs share, as in any config, beside its variants and its seeds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from resattn import configs
from resattn.base.errors import EngineError
from resattn.base.spelling import normalize_name
from resattn.config.option import NonNegativeInt, Option, options_of
from resattn.config.parsing import overlay, read_pairs_as_options
from resattn.config.train_config import Config
from resattn.config.yaml_file import read_pairs

_SHIPPED = Path(configs.__file__).resolve().parent / "grids"
_LEVELS = 5  # the file, its variants, one variant, its keyword arguments, and a value that is a list
_OWN_KEYS = ("config", "seeds", "equal_cost", "variants")
_SET_BY_THE_GRID = ("save_dir", "log_dir", "resume")
_SEEDS = Option("seeds", tuple[NonNegativeInt, ...], ())
_FOLDER_NAME = re.compile(r"\w[\w .,=+%()-]{0,79}")


@dataclass(frozen=True)
class GridFile:
    path: Path
    config: str  # a file or a shipped config that lies under the shared options
    shared: dict[str, Any]
    variants: dict[str, dict[str, Any]]
    seeds: tuple[int, ...]  # none for the config's own
    equal_cost: bool

    def overridden(self, config: str | None, flags: dict[str, Any]) -> "GridFile":
        """Flags win over the shared options, and a variant's own over both. `--seed` runs that seed alone."""
        seeds = () if "seed" in flags else self.seeds
        return replace(self, config=config or self.config, shared=overlay(Config, self.shared, flags), seeds=seeds)


def read_grid(name: str) -> GridFile:
    """From a file, or a shipped grid's name."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}
    path = (
        Path(name) if Path(name).is_file() else shipped.get(name.removeprefix("configs/grids/").removesuffix(".yaml"))
    )
    if path is None:
        raise EngineError(f"{name}: no such file, and not one of the shipped grids: {', '.join(shipped)}")
    try:
        return _interpret(path, read_pairs(path, _LEVELS))
    except EngineError as error:
        raise EngineError(f"{path}: {error}") from None


def _interpret(path: Path, pairs: list[list[Any]]) -> GridFile:
    spellings = {normalize_name(key): key for key in _OWN_KEYS}
    own = [(spellings[normalize_name(key)], value) for key, value in pairs if normalize_name(key) in spellings]
    _require_distinct([key for key, _ in own], "{} is set twice")
    given = dict(own)
    if isinstance(variants := given.get("variants"), list):
        raise EngineError("its variants are a list; drop the dashes, and give each a name, as in `plain: {masks: 0}`")
    if not isinstance(variants, dict) or not variants:
        raise EngineError("it needs `variants:`, and under that indented lines such as `plain: {masks: 0}`")
    _require_distinct([name.lower() for name in variants], "two variants are called {}")
    seeds = _seeds(given.get("seeds", []))
    if any(normalize_name(key) == "seed" and isinstance(value, list) for key, value in pairs):
        raise EngineError("seed takes one value; did you mean seeds?")
    shared = _options([pair for pair in pairs if normalize_name(pair[0]) not in spellings])
    if seeds and "seed" in shared:
        raise EngineError("seed and seeds both set the seeds; give one")
    config = Option("config", str).read(given.get("config", ""))
    return GridFile(
        path=path,
        config=str(path.parent / config) if config and (path.parent / config).is_file() else config,
        shared=shared,
        variants={name: _variant(name, options) for name, options in variants.items()},
        seeds=seeds,
        equal_cost=Option("equal_cost", bool).read(given.get("equal_cost", False)),
    )


def _seeds(value: Any) -> tuple[int, ...]:
    refusal = EngineError(f"seeds is {value!r:.80}, and takes the seeds themselves, as in [1, 2, 3] or [1]")
    try:
        seeds = _SEEDS.read(value)
    except EngineError:
        raise refusal from None
    if len(seeds) == 1 and not isinstance(value, list):  # it may be meant as their number
        raise refusal
    _require_distinct(seeds, "the seed {} stands twice")
    return seeds


def _variant(name: str, options: Any) -> dict[str, Any]:
    try:
        if not _FOLDER_NAME.fullmatch(name):
            raise EngineError("its name becomes a folder's, so keep it to 80 letters, digits, spaces and .,=+%()-_")
        if options not in ("", "~", "null") and not isinstance(options, dict):
            raise EngineError("expected its options, such as {masks: 0, lr: 0.1}, or {} for none")
        if "seed" in (values := _options(list(options.items()) if isinstance(options, dict) else [])):
            raise EngineError("every variant runs with each of `seeds:`, so it has no seed of its own")
        return values
    except EngineError as error:
        raise EngineError(f"the variant {name!r}: {error}") from None


def _options(pairs: list[Any]) -> dict[str, Any]:
    values = read_pairs_as_options(pairs, Config)
    for name in values.keys() & _SET_BY_THE_GRID:
        if values[name] != options_of(Config)[name].default:
            raise EngineError(f"{name} does not apply, since the runs live in --study")
    return values


def _require_distinct(items: Sequence[Any], complaint: str) -> None:
    if twice := [item for item, count in Counter(items).items() if count > 1]:
        raise EngineError(complaint.format(twice[0]))
