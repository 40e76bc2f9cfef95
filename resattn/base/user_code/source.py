"""A user's file with the neighbours that it imports: their contents, and a digest of the code that is used."""

import ast
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from resattn.base.user_code.used_code import EVERYTHING, bound_name, canonical, used_code


class SourceFiles:
    """Of one function in the file or, without one, of the file as a script. Nothing is executed."""

    def __init__(self, path: Path, function: str = "") -> None:
        self.name = path.name
        self.files: dict[str, bytes] = {}  # by their paths from the file's folder
        self._folder, self._function = path.parent, function
        self._wanted: dict[str, set[str]] = {}
        self._used: dict[str, Any] = {}
        self._visit(self.name, {function} if function else {"main", "train"})  # a program may import the script

    @property
    def digest(self) -> str:
        """Comments, layout, unused definitions and the file's own name do not count."""
        neighbours = {name: code for name, code in self._used.items() if code and name != self.name}
        return digest_of([self._function, self._used[self.name], neighbours])

    def _visit(self, name: str, wanted: set[str]) -> None:
        if name in self._wanted and wanted <= self._wanted[name]:
            return
        self._wanted[name] = wanted = wanted | self._wanted.get(name, set())
        if name not in self.files:
            self.files[name] = (self._folder / name).read_bytes()
        self._used[name] = digest_of(self.files[name].hex())
        with suppress(SyntaxError, ValueError):  # running the file reports that, if it is ever imported
            module = ast.parse(self.files[name])
            kept, reached = used_code(module, wanted, as_script=name == self.name and not self._function)
            self._used[name] = canonical(kept.body)
            for neighbour, _ in self._imports(name, module, reached):  # even an unused import must succeed
                self._visit(neighbour, set())
            for neighbour, names in self._imports(name, kept, reached):
                self._visit(neighbour, names)

    def _imports(self, importer: str, module: ast.Module, reached: set[str]) -> Iterator[tuple[str, set[str]]]:
        """Each neighbour that the module imports, with the names that it takes from there."""
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self._modules_along(alias.name.split("."), _attributes(module, bound_name(alias)))
            elif isinstance(node, ast.ImportFrom):
                package = list(Path(importer).parts[: -node.level]) if node.level else []
                steps = package + (node.module.split(".") if node.module else [])
                for alias in node.names:
                    yield from self._modules_along(steps, reached if alias.name == EVERYTHING else {alias.name})
                    if self._file_of([*steps, alias.name]):
                        yield from self._modules_along([*steps, alias.name], _attributes(module, bound_name(alias)))

    def _modules_along(self, steps: list[str], names: set[str]) -> Iterator[tuple[str, set[str]]]:
        for depth in range(1, len(steps) + 1):
            if file := self._file_of(steps[:depth]):
                yield file, names

    def _file_of(self, steps: list[str]) -> str | None:
        if steps[0] == "resattn":  # a neighbour of train_cifar.py in a clone
            return None
        candidates = "/".join([*steps, "__init__.py"]), "/".join(steps) + ".py"
        return next((name for name in candidates if (self._folder / name).is_file()), None)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _attributes(module: ast.Module, name: str) -> set[str]:
    """What the code may take from the module that it imports under this name."""
    attributes = [node for node in ast.walk(module) if isinstance(node, ast.Attribute)]
    uses = {node for node in ast.walk(module) if isinstance(node, ast.Name) and node.id == name}
    if uses - {node.value for node in attributes}:  # it is passed on as a whole, as to `getattr`
        return {EVERYTHING}
    return {node.attr for node in attributes if uses & set(ast.walk(node))}
