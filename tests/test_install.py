"""The shape of the package, and what it requires."""

import ast
import os
import shutil
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, execute

from resattn.launch import stack


def source_files():
    return [Path(folder, name) for folder, _, names in os.walk(ROOT / "resattn", followlinks=True) for name in names]


def imports_of(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [f"{node.module}.{each.name}" for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names]
    return names + [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]


def test_the_2019_import_works_in_a_clone():
    script = "from net.attention_net import get_attention_cifar; print(type(get_attention_cifar(10, 92)).__name__)"
    assert "AttentionNetCifar" in execute(sys.executable, "-c", script, PYTHONPATH=str(ROOT))


def declared_requirements():
    (listed,) = (
        node.value
        for node in ast.walk(ast.parse((ROOT / "setup.py").read_text()))
        if getattr(node, "arg", "") == "install_requires"
    )
    lines = [each.value for each in listed.elts if isinstance(each, ast.Constant)]
    return {
        canonicalize_name(each.name): each
        for each in map(Requirement, [*lines, *stack.CPU_STACK, *stack.GPU_STACK, stack.DALI])
    }


def test_every_imported_library_is_declared():
    declared, providers = declared_requirements(), metadata.packages_distributions()
    exempt = {*sys.stdlib_module_names, "resattn", "byteps"}  # `install-byteps` builds the last
    # `export` copies the files in pytorch/, and nothing here imports them.
    for path in filter(lambda path: path.suffix == ".py" and path.parent.name != "pytorch", source_files()):
        for top in {name.partition(".")[0] for name in imports_of(path)} - exempt:
            assert declared.keys() & set(map(canonicalize_name, providers.get(top, [top]))), f"{path} imports {top}"


def test_pillows_lower_bound_has_avif():
    assert list(declared_requirements()["pillow"].specifier.filter(["11.1.0", "11.2.1", "11.3.0"])) == ["11.3.0"]


def test_the_wheel_installs_one_name_with_every_file_that_is_read_at_run_time_and_no_records():
    ignored = shutil.ignore_patterns("__pycache__", "*.rec", "*.idx", "*.json", "*.gz", "*.names", "*.group*")
    for folder in "data", "launch", "net", "resattn", "tools":
        shutil.copytree(ROOT / folder, folder, symlinks=True, ignore=ignored)
    for name in "setup.py", "README.md", "train_cifar.py":
        shutil.copy(ROOT / name, name)
    found = {f"{folder}/{name}" for folder, _, names in os.walk("resattn", followlinks=True) for name in names}
    Path("data/mine_train.rec").touch()
    execute(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "--no-index", ".")
    packed = zipfile.ZipFile(next(Path().glob("*.whl"))).namelist()
    assert {name for name in packed if ".dist-info" not in name} == found - {"resattn/launch/setup.sh"}


def test_pillow_and_dali_work_when_they_are_imported_after_byteps():
    script = """import byteps.mxnet, nvidia.dali, PIL.Image
from resattn.doctor import _probe_batch
PIL.Image.new("RGB", (8, 8)).save("a.jpg"); PIL.Image.open("a.jpg").save("a.tif", compression="tiff_lzw")
print(_probe_batch())"""
    assert "decoded a batch" in execute(sys.executable, "-c", script)
