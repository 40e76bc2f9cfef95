"""Which MXNet suits this machine. setup.py runs this file, so it needs the standard library alone."""

import ctypes
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

CPU_STACK = ["mxnet==1.9.1"]
GPU_STACK = [
    "mxnet-cu112==1.9.1",
    "nvidia-cuda-runtime-cu11==11.8.89",
    "nvidia-cuda-nvrtc-cu11==11.8.89",
    "nvidia-cuda-nvcc-cu11==11.8.89",
    "nvidia-cuda-cccl-cu11==11.8.89.post1",
    "nvidia-cublas-cu11==11.11.3.6",
    "nvidia-cufft-cu11==10.9.0.58",
    "nvidia-curand-cu11==10.3.0.86",
    "nvidia-cusolver-cu11==11.4.1.48",
    "nvidia-cusparse-cu11==11.7.5.86",
    "nvidia-nvtx-cu11==11.8.86",
    "nvidia-nccl-cu11==2.21.5",
    "nvidia-cudnn-cu11==8.9.6.50",
]
DALI = "nvidia-dali-cuda110==1.34.0"  # the last whole wheel on PyPI
WHEELS = ("mxnet", "mxnet-cu112")  # both install as `mxnet`
# mxnet-cu112 holds machine code for these compute capabilities, and no PTX for later ones.
OLDEST_GPU, NEWEST_GPU = 5.0, 8.9
# Drivers, by the newest CUDA that they know. Any from 450 (11.0) runs CUDA 11.8's libraries, but only one from 520
# loads the PTX that MXNet's pointwise fusion compiles with them.
OLDEST_DRIVER, FUSING_DRIVER = (11, 0), (11, 8)
_IN_PYTORCH = "; `resattn export CONFIG --format torch` writes a train.py for this GPU (see docs/install.md)"


def query_gpus(field: str) -> list[str]:
    """One nvidia-smi field for each GPU; nothing where there is no driver, or it lacks the field."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA that NVIDIA's driver knows, if it is installed. This opens no GPU."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000, version.value % 1000 // 10


def capabilities() -> list[float]:
    """Each GPU's compute capability."""
    if listed := [float(each) for each in query_gpus("compute_cap") if re.fullmatch(r"\d+\.\d", each)]:
        return listed
    if not (query_gpus("index") and driver_cuda()):
        return []
    # The nvidia-smi of driver 470 does not know the field, so the driver itself is asked.
    driver, count, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    for number in range(count.value):
        driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), number)
        listed.append(float(f"{major.value}.{minor.value}"))
    return listed


def unsupported_gpu() -> str | None:
    """Why mxnet-cu112 cannot run on this machine's GPUs, if it seems to have any and it cannot."""
    found, cuda = capabilities(), driver_cuda()
    if not found and shutil.which("nvidia-smi"):
        return "nvidia-smi is installed and shows no working GPU, so resattn uses the CPU"
    if found and cuda and cuda < OLDEST_DRIVER:
        return "NVIDIA's driver is older than 450, so resattn uses the CPU; install 520 or later"
    for capability in found:
        if not OLDEST_GPU <= capability <= NEWEST_GPU:
            return (
                f"this GPU has compute capability {capability}, and mxnet-cu112 runs on "
                f"{OLDEST_GPU} to {NEWEST_GPU} only, so resattn uses the CPU"
                + (_IN_PYTORCH if capability > NEWEST_GPU else "")
            )
    return None


def choose() -> str:
    """What to install: 0 for the CPU stack, 1 for the GPU stack, or `keep` for neither. RESATTN_GPU overrides it."""
    if choice := os.environ.get("RESATTN_GPU"):
        if choice not in ("0", "1", "keep"):
            sys.exit(f"resattn: RESATTN_GPU is {choice!r}; set it to 0, 1 or keep")
        return choice
    if has_own_gpu_stack():
        return "keep"
    if reason := unsupported_gpu():
        print(f"resattn: {reason}", file=sys.stderr)
        return "0"
    return "1" if capabilities() else "0"


def requirements() -> list[str]:
    """MXNet and DALI, for setup.py."""
    return {"0": [*CPU_STACK, DALI], "1": [*GPU_STACK, DALI], "keep": []}[choose()]


def mxnet_folder() -> Path:
    spec = find_spec("mxnet")
    if not (spec and spec.origin):
        raise ModuleNotFoundError("MXNet is not installed; run `resattn install-byteps`")
    return Path(spec.origin).parent


def mxnet_files() -> tuple[Path, Path]:
    """MXNet's library and the folder of its headers, as it finds them itself, without loading it."""
    libinfo = runpy.run_path(str(mxnet_folder() / "libinfo.py"))
    return Path(libinfo["find_lib_path"]()[0]).resolve(), Path(libinfo["find_include_path"]()).resolve()


@cache
def has_gpu_stack() -> bool:
    """Whether the installed MXNet is built for CUDA, whoever built it."""
    if any(metadata.distributions(name="mxnet-cu112")):
        return True
    try:
        library = runpy.run_path(str(mxnet_folder() / "libinfo.py"))["find_lib_path"]()[0]
    except ModuleNotFoundError:
        return False
    return b"libcublas" in subprocess.run(["/usr/bin/ldd", library], capture_output=True, check=False).stdout


def has_own_gpu_stack() -> bool:
    """Whether that build is not ours, as in NVIDIA's containers."""
    return has_gpu_stack() and not any(metadata.distributions(name="mxnet-cu112"))


def visible_gpus() -> list[str]:
    """The GPUs that a job started here may use, as CUDA names them."""
    chosen = os.environ.get("NVIDIA_VISIBLE_DEVICES", "all")
    if chosen == "none" or not has_gpu_stack():
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu not in ("", "-1")]
    present, listed_gpus = query_gpus("index") if chosen else [], chosen.split(",")
    # Inside a container the list holds the host's numbers, or with CDI `void`, and the GPUs are renumbered from 0.
    return listed_gpus if set(listed_gpus) <= set(present) else present


def link_cuda_libraries() -> None:
    """Link the CUDA wheels' libraries into MXNet's folder, which is on libmxnet's search path."""
    if not has_gpu_stack() or has_own_gpu_stack():
        return
    folder = mxnet_folder()
    for library in folder.parent.glob("nvidia/*/lib/*.so.*"):
        link = folder / library.name
        if not link.is_symlink():
            link.symlink_to(os.path.relpath(library, folder))


if __name__ == "__main__":
    print(choose())
