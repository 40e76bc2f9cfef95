"""Environment variables and libraries that must be set up before MXNet is imported."""

import os
import platform
from functools import cache
from pathlib import Path

from resattn.base.errors import EngineError
from resattn.launch import stack


@cache
def prepare() -> None:
    """Only the first call does anything. After MXNet's import it is too late for the threads, and does no harm."""
    # MXNet takes half of the cores, on the guess that the others are their hyperthreads.
    defaults = {"OMP_NUM_THREADS": str(_physical_cores()), "MXNET_SUBGRAPH_VERBOSE": "0"}
    if stack.has_gpu_stack():
        stack.link_cuda_libraries()
        defaults |= gpu_defaults(stack.driver_cuda(), platform.release())
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def gpu_defaults(driver_cuda: tuple[int, int] | None, kernel: str) -> dict[str, str]:
    if driver_cuda is None:
        raise EngineError(
            "libcuda.so.1: this MXNet is built for GPUs, and this host has no NVIDIA driver; "
            "go to a GPU host, or switch to the CPU with `resattn install-byteps --gpu 0`"
        )
    defaults = {
        "MXNET_CUDNN_LIB_CHECKING": "0",  # cuDNN 8.9 serves, though MXNet was built with 8.1
        "MXNET_SAFE_ACCUMULATION": "1",  # or LayerNorm, softmax and norm sum in float16, which overflows
        # MXNet waits for the GPU after every 15 operators. Only the backward pass must let its gradients go early.
        "MXNET_EXEC_BULK_EXEC_MAX_NODE_TRAIN_FWD": "200",
        "MXNET_EXEC_BULK_EXEC_MAX_NODE_TRAIN_BWD": "50",
    }
    if driver_cuda < stack.FUSING_DRIVER:
        defaults["MXNET_USE_FUSION"] = "0"
    if "microsoft" in kernel.lower():  # WSL2, whose NVML lacks what DALI asks for
        defaults["DALI_DISABLE_NVML"] = "1"
    return defaults


def _physical_cores() -> int:
    siblings = (Path(f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") for n in os.sched_getaffinity(0))
    return len({path.read_text() if path.exists() else path for path in siblings})
