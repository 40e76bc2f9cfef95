"""What must be settled in a process before MXNet is imported."""

import os
from pathlib import Path

from launch import stack


def prepare() -> None:
    stack.link_cuda_libraries()
    # MXNet takes half of the cores, on the guess that the others are their hyperthreads.
    os.environ.setdefault("OMP_NUM_THREADS", str(_physical_cores()))
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")
    os.environ.setdefault("MXNET_CUDNN_LIB_CHECKING", "0")  # cuDNN 8.9 serves, though MXNet was built with 8.1


def _physical_cores() -> int:
    siblings = (Path(f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") for n in os.sched_getaffinity(0))
    return len({path.read_text() if path.exists() else path for path in siblings})
