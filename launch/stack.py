"""Which MXNet suits this machine. setup.py runs this file, so it needs the standard library alone."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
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
# mxnet-cu112 holds machine code for these compute capabilities, and no PTX for later ones.
OLDEST_GPU, NEWEST_GPU = 5.0, 8.9


def query_gpus(field: str) -> list[str]:
    """One nvidia-smi field for each GPU; nothing where there is no driver."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


def unsupported_gpu() -> str | None:
    """Why mxnet-cu112 cannot run on this machine's GPUs, if it cannot."""
    for capability in query_gpus("compute_cap"):
        if not OLDEST_GPU <= float(capability) <= NEWEST_GPU:
            return (
                f"this GPU has compute capability {capability}, and mxnet-cu112 runs on "
                f"{OLDEST_GPU} to {NEWEST_GPU} only, so resattn uses the CPU"
            )
    return None


def wants_gpu() -> bool:
    """Whether to install the GPU stack. RESATTN_GPU=0 or 1 overrides what the machine says."""
    if choice := os.environ.get("RESATTN_GPU"):
        if choice not in ("0", "1"):
            sys.exit(f"resattn: RESATTN_GPU is {choice!r}; set it to 0 or 1")
        return choice == "1"
    if reason := unsupported_gpu():
        print(f"resattn: {reason}", file=sys.stderr)
        return False
    return bool(query_gpus("compute_cap"))


def has_gpu_stack() -> bool:
    return any(metadata.distributions(name="mxnet-cu112"))


def visible_gpus() -> list[str]:
    """The GPUs that a job started here may use, as CUDA names them."""
    if not has_gpu_stack():
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu not in ("", "-1")]
    present = query_gpus("index")
    listed = os.environ.get("NVIDIA_VISIBLE_DEVICES", "all")
    if listed in ("", "none", "void"):
        return []
    # Inside a container the list holds the host's numbers, and the GPUs are renumbered from 0.
    return listed.split(",") if set(listed.split(",")) <= set(present) else present


def mxnet_folder() -> Path:
    return Path(str(metadata.distribution("mxnet-cu112" if has_gpu_stack() else "mxnet").locate_file("mxnet")))


def link_cuda_libraries() -> None:
    """Link the CUDA wheels' libraries into MXNet's folder, which is on libmxnet's search path."""
    if not has_gpu_stack():
        return
    folder = mxnet_folder()
    for library in folder.parent.glob("nvidia/*/lib/*.so.*"):
        link = folder / library.name
        if not link.is_symlink():
            link.symlink_to(os.path.relpath(library, folder))


if __name__ == "__main__":
    print(int(wants_gpu()))
