"""The statements of one file that some of its names depend on, found without running it."""

import ast
import symtable
from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any

EVERYTHING = "*"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOK_UP_ANY_NAME = {EVERYTHING, "globals", "eval", "exec"}


def used_code(module: ast.Module, wanted: Iterable[str], as_script: bool = False) -> tuple[ast.Module, set[str]]:
    """The module without the definitions and imports that `wanted` never reaches, and the names that it does reach.

    A statement that binds no name, such as a call, is there for its effect and always stays.
    """
    body = [each for each in module.body if as_script or not _is_main_block(each)]
    names = set(wanted)
    while True:
        kept = ast.Module(_pruned(body, names), [])
        reached = names | set(_globals_read(symtable.symtable(ast.unparse(kept), "", "exec")))
        if reached & _LOOK_UP_ANY_NAME:
            return ast.Module(body, []), reached | {EVERYTHING}
        if reached == names:
            return kept, names
        names = reached


def canonical(node: Any) -> Any:
    """A syntax tree as JSON values, without docstrings. Unlike `ast.dump`, it is the same in each version of Python."""
    if isinstance(node, list):
        return [canonical(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: canonical(value) for name, value in ast.iter_fields(node) if value is not None and value != []}
    return [type(node).__name__, fields]


def _pruned(body: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    return [kept for each in body if (kept := _used_part(each, names))]


def _used_part(statement: ast.stmt, names: set[str]) -> ast.stmt | None:
    if isinstance(statement, _DEFINITIONS):
        return statement if statement.name in names or _is_registered(statement) else None
    if isinstance(statement, ast.Import | ast.ImportFrom):
        statement = copy(statement)
        statement.names = [each for each in statement.names if bound_name(each) in {EVERYTHING, *names}]
        return statement if statement.names else None
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        assigned = {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
        return statement if assigned & names or not all(map(_is_plain_target, targets)) else None
    if isinstance(statement, ast.With):  # as around the imports of train_cifar.py
        statement = copy(statement)
        statement.body = _pruned(statement.body, names) or [ast.Pass()]
        return statement
    if isinstance(statement, ast.If | ast.Try):  # as around an optional import
        branches = [statement, *getattr(statement, "handlers", [])]
        blocks = [getattr(branch, name, []) for branch in branches for name in ("body", "orelse", "finalbody")]
        return statement if any(_pruned(block, names) for block in blocks) else None
    return None if isinstance(statement, ast.Pass) or _is_docstring(statement) else statement


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_plain_target(target: ast.expr) -> bool:
    return not any(isinstance(node, ast.Attribute | ast.Subscript) for node in ast.walk(target))


def _is_registered(definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    """Such a definition is found by a string, as by `mx.optimizer.create`."""
    return any("register" in ast.unparse(decorator).lower() for decorator in definition.decorator_list)


def _globals_read(scope: symtable.SymbolTable) -> Iterator[str]:
    """A function's own variable is none, even if a global has its name."""
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or not isinstance(scope, symtable.Function)):
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_read(inner)


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
