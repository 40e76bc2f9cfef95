"""Choosing the stack, patching BytePS, and the shape of the package."""

import ast
import os
import shutil
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, execute

from resattn.base.errors import EngineError, LaunchError
from resattn.launch import stack
from resattn.launch.byteps_build.fixes import FIXES, Fix
from resattn.launch.environment import gpu_defaults


@pytest.mark.parametrize(
    ("capability", "override", "choice"),
    [("8.9", "", "1"), ("5.0", "", "1"), ("9.0", "", "0"), ("9.0", "1", "1"), ("8.0", "0", "0")],
)
def test_the_gpu_decides_which_mxnet_is_installed(capability, override, choice):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho {capability}")
    Path("nvidia-smi").chmod(0o755)
    *said, chosen = execute(sys.executable, stack.__file__, PATH=os.getcwd(), RESATTN_GPU=override).splitlines()
    assert chosen == choice and len(said) == (capability == "9.0" and not override)


def test_a_fix_that_no_longer_applies_fails_loudly():
    Path("a.cc").write_text("int changed_upstream;")
    with pytest.raises(LaunchError, match="the fix for 'a reason' no longer applies"):
        Fix("a reason", "a.cc", "void old", "int old").apply(Path())
    assert all(fix.reason for fix in FIXES)


# Each layer imports only from those before it.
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


@pytest.mark.parametrize(
    ("variables", "visible"),
    [
        ({"NVIDIA_VISIBLE_DEVICES": "void"}, "01"),  # as CDI sets it
        ({"NVIDIA_VISIBLE_DEVICES": "4,5"}, "01"),
        ({"NVIDIA_VISIBLE_DEVICES": "1"}, "1"),
        ({"NVIDIA_VISIBLE_DEVICES": "none"}, ""),
        ({"NVIDIA_VISIBLE_DEVICES": "all", "CUDA_VISIBLE_DEVICES": "1,0"}, "10"),
    ],
)
def test_a_container_shows_its_gpus_to_a_cuda_build_of_mxnet_whoever_made_it(variables, visible, monkeypatch):
    """The build is a library that only links to one named like cuBLAS, beside MXNet's own libinfo.py."""
    Path("mxnet").mkdir()
    Path("mxnet/__init__.py").touch()
    shutil.copy(stack.mxnet_folder() / "libinfo.py", "mxnet")
    linker = "g++ -shared -x c++ /dev/null -Wl,--no-as-needed -L.".split()
    execute(*linker, "-o", "libcublas.so.12")
    execute(*linker, "-l:libcublas.so.12", "-o", "mxnet/libmxnet.so")
    Path("nvidia-smi").write_text("#!/bin/sh\nprintf '0\\n1\\n'")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    script = (
        "from resattn.launch import stack; print(stack.choose(), stack.requirements(), ''.join(stack.visible_gpus()))"
    )
    env = {"PATH": os.getcwd(), "PYTHONPATH": str(ROOT), "RESATTN_GPU": "", **variables}
    assert execute(sys.executable, "-S", "-c", script, **env) == f"keep [] {visible}\n"


def test_old_drivers_and_wsl2_get_their_variables():
    native, wsl2 = "6.8.0-45-generic", "5.15.153.1-microsoft-standard-WSL2"
    usual = gpu_defaults((11, 8), native).items()
    assert gpu_defaults((11, 7), native).items() - usual == {("MXNET_USE_FUSION", "0")}
    assert gpu_defaults((12, 4), wsl2).items() - usual == {("DALI_DISABLE_NVML", "1")}
    with pytest.raises(EngineError, match="no NVIDIA driver"):
        gpu_defaults(None, native)


def test_pillow_and_dali_work_when_they_are_imported_after_byteps():
    script = """import byteps.mxnet, nvidia.dali, PIL.Image
from resattn.doctor import _probe_batch
PIL.Image.new("RGB", (8, 8)).save("a.jpg"); PIL.Image.open("a.jpg").save("a.tif", compression="tiff_lzw")
print(_probe_batch())"""
    assert "decoded a batch" in execute(sys.executable, "-c", script)
