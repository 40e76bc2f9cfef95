"""Assemble STEM_predict.py: the template, and then the source of the decoding that `predict` itself runs.

The script cannot import resattn, so it gets a copy of each top-level definition that it reaches.
"""

import ast
import inspect
import sys
from dataclasses import dataclass
from types import ModuleType

from resattn.base import errors, quiet
from resattn.data import images, pixels
from resattn.inference.export.onnx import predict_template

_SHARED = (quiet, errors, pixels, images)  # each may use those before it
_HEADING = "# What follows is resattn's own code for reading an image."


@dataclass(frozen=True)
class _Statement:
    """At the top level of a module."""

    node: ast.stmt
    text: str

    @property
    def name(self) -> str | None:
        if isinstance(self.node, ast.FunctionDef | ast.ClassDef):
            return self.node.name
        if isinstance(self.node, ast.AnnAssign):
            return ast.unparse(self.node.target)
        return ast.unparse(self.node.targets[0]) if isinstance(self.node, ast.Assign) else None

    @property
    def uses(self) -> set[str]:
        return {each.id for each in ast.walk(self.node) if isinstance(each, ast.Name)}

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def predict_script(model_name: str) -> str:
    """A definition in the template takes the place of a shared one of that name."""
    template = _statements(predict_template)
    docstring, *own, start = (each for each in template if not each.is_import)
    shared = [each for module in _SHARED for each in _statements(module)]
    definitions = {each.name: each for each in [*shared, *own] if each.name}
    needed: set[str] = set()
    waiting = {name for each in [*own, start] for name in each.uses}
    while waiting:
        needed.add(name := waiting.pop())
        if name in definitions:
            waiting |= definitions[name].uses - needed
    copied = [each for each in shared if each.name in needed and definitions[each.name] is each]
    head = f"{docstring.text}\n\n{_imports([*template, *shared], needed - definitions.keys())}"
    body = _joined(own).replace('"model.onnx"', repr(model_name))
    return f"{head}\n\n{body}\n\n\n{_HEADING}\n\n\n{_joined([*copied, start])}\n"


def _statements(module: ModuleType) -> list[_Statement]:
    """Each one's text includes the comments and decorators above it."""
    source = inspect.getsource(module)
    lines, statements, end = source.splitlines(), [], 0
    for node in ast.parse(source).body:
        statements.append(_Statement(node, "\n".join(lines[end : node.end_lineno]).strip()))
        end = node.end_lineno or end
    return statements


def _imports(statements: list[_Statement], names: set[str]) -> str:
    """The standard library's come first."""
    groups: tuple[set[str], set[str]] = set(), set()
    for node in (each.node for each in statements):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        origin = node.module if isinstance(node, ast.ImportFrom) else None
        for alias in node.names:
            if (alias.asname or alias.name.partition(".")[0]) in names:
                line = f"import {ast.unparse(alias)}"
                is_standard = (origin or alias.name).partition(".")[0] in sys.stdlib_module_names
                groups[0 if is_standard else 1].add(f"from {origin} {line}" if origin else line)
    return "\n\n".join("\n".join(sorted(lines, key=lambda line: (line.startswith("from"), line))) for lines in groups)


def _joined(statements: list[_Statement]) -> str:
    """Constants stand line under line, and all else two lines apart."""
    text = statements[0].text
    for before, each in zip(statements, statements[1:], strict=False):
        are_constants = isinstance(before.node, ast.Assign) and isinstance(each.node, ast.Assign)
        text += ("\n" if are_constants else "\n\n\n") + each.text
    return text
