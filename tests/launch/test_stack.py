"""Which MXNet is installed for a machine, and which GPUs and variables it gets."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, execute

from resattn.base.errors import EngineError
from resattn.launch import stack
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


def test_a_missing_driver_is_named():
    with pytest.raises(EngineError, match="no NVIDIA driver"):
        gpu_defaults(None, "6.8.0-45-generic")
