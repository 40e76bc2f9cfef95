"""The source follows docs/architecture.md: imports run one way, and each folder is a short table of contents."""

import ast
import os
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from support import ROOT

PACKAGE = ROOT / "resattn"
FOLDERS = [Path(folder) for folder, _, names in os.walk(PACKAGE, followlinks=True) if "__init__.py" in names]
MODULES = {
    path.relative_to(PACKAGE).with_suffix("").parts: path for folder in FOLDERS for path in sorted(folder.glob("*.py"))
}

each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(ROOT)))


def imports_of(path):
    """Also those inside functions, each as a tuple of names."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [f"{node.module}.{each.name}" for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names]
    names += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    return [tuple(name.split(".")) for name in names]


IMPORTS = {module: imports_of(path) for module, path in MODULES.items()}
OWN_IMPORTS = [(module, name[1:]) for module, names in IMPORTS.items() for name in names if name[0] == "resattn"]


def importers_of(library):
    return {module for module, names in IMPORTS.items() if any(name[0] == library for name in names)}


def documented_layers():
    """The row of each folder or file in the manual's table, which has the highest layer first."""
    rows = re.findall(r"^\| \d+ \|[^|]*\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    return {Path(name).stem: at for at, row in enumerate(reversed(rows)) for name in re.findall("`(.*?)`", row)}


def test_the_manual_gives_every_part_a_layer():
    assert set(documented_layers()) == {module[0] for module in MODULES} - {"__init__"}


def test_no_layer_imports_a_higher_one():
    layers = documented_layers()
    upward = [(a, b) for a, b in OWN_IMPORTS if a != ("__init__",) and layers[b[0]] > layers[a[0]]]
    assert not upward


@each_folder
def test_a_folders_files_and_subfolders_import_each_other_one_way(folder):
    inside = folder.relative_to(PACKAGE).parts
    depth, imported = len(inside), defaultdict(set)
    for module, name in OWN_IMPORTS:
        if module[:depth] == name[:depth] == inside and module[depth] != name[depth]:
            imported[module[depth]].add(name[depth])
    order = list(TopologicalSorter(imported).static_order())  # raises CycleError, which names the cycle
    assert set(imported) <= set(order)


@each_folder
def test_a_folder_says_what_it_holds_and_is_short(folder):
    assert ast.get_docstring(ast.parse((folder / "__init__.py").read_text()))
    assert len(list(folder.glob("[!_]*.py"))) <= 20


@pytest.mark.parametrize("name", ["data", "launch", "net", "tools", "train_cifar.py"])
def test_the_package_links_to_the_top_level_and_holds_no_copy(name):
    assert (PACKAGE / name).readlink() == Path("..", name)


def test_only_data_imports_dali():
    assert {module[0] for module in importers_of("nvidia")} == {"data"}


def test_one_file_imports_byteps():
    assert importers_of("byteps") == {("distributed", "byteps_cluster")}


def test_what_starts_before_mxnet_does_not_import_it():
    assert not {module[0] for module in importers_of("mxnet")} & {"base", "launch", "config", "curves", "plots"}


def test_inference_takes_only_the_loaders_from_training():
    taken = {name[1] for module, name in OWN_IMPORTS if module[0] == "inference" and name[0] == "training"}
    assert taken == {"loaders"}
