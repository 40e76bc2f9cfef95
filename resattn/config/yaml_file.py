"""A user's YAML file as pairs of key and value. Values stay text, since YAML 1.1 misreads `1e-4`, `010` and `no`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from resattn.base.errors import EngineError

_MOST_BYTES = 1 << 20
_MOST_LEVELS = 4  # the file, keyword arguments, a search's choices, and a choice that is a list
_MOST_VALUES = 200_000  # with every alias written out


def read_pairs(path: Path, levels: int = _MOST_LEVELS) -> list[list[Any]]:
    """In the file's order, with any key that stands twice. Errors give the cause, and the caller adds the name."""
    if path.stat().st_size > _MOST_BYTES:
        raise EngineError(f"it is larger than a file of options may be, {_MOST_BYTES >> 20} MB")
    content = path.read_bytes()
    try:
        _require_shallow(content, levels)
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise EngineError("expected lines of `option: value`")
        return [[loader.construct_object(node, deep=True) for node in pair] for pair in (root.value if root else [])]
    except yaml.YAMLError as error:
        raise EngineError(f"not valid YAML: {' '.join(str(error).split())}") from None


def dump_yaml(values: Any) -> str:
    return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """YAML would keep the last of two equal keys in silence."""
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise EngineError(f"line {key.start_mark.line + 1}: {key.value} is set twice")
            seen.add(key.value)
        return mapping


def _require_shallow(content: bytes, levels: int) -> None:
    """Before anything is built: a few lines of aliases can stand for billions of values."""
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the values before it
    sizes: dict[str | None, int] = {}  # of the anchored collections
    values = 0
    events: Iterator[Any] = yaml.parse(content, yaml.BaseLoader)
    for event in events:
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        repeats = sizes.get(event.anchor, 0) if isinstance(event, yaml.AliasEvent) else 0
        values += repeats
        if len(opened) > levels or (repeats and len(opened) > 1) or values > _MOST_VALUES:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise EngineError(f"line {line} is nested or repeated more than any option needs")
