"""Choose the device and the cluster, and leave it without hanging."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec

import mxnet as mx

from resattn.base.errors import EngineError, Stopped
from resattn.config.resumed import newest_checkpoint
from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.distributed.watchdog import Watchdog
from resattn.launch import stack
from resattn.launch.failure import report

_GRAPHS = "MXNET_ENABLE_CUDA_GRAPHS"


@contextmanager
def open_cluster(settings: Settings) -> Iterator[Cluster]:
    """BytePS when `DMLC_ROLE=worker`, else this process alone. Seeds MXNet, so build the net inside.

    On a BytePS worker an exception ends the process here, since a normal exit would wait for the others.
    """
    device = choose_device(settings.device)
    if settings.float16 and device.device_type == "cpu":
        raise EngineError("--float16 needs a GPU: MXNet has no float16 convolution for CPUs")
    if settings.cuda_graphs and device.device_type == "cpu":
        raise EngineError("--cuda-graphs needs a GPU")
    joined = _join_byteps(device) if os.environ.get("DMLC_ROLE") == "worker" else nullcontext(Cluster(device))
    with joined as cluster:
        if cluster.size > 1:  # only rank 0 need see the run that is resumed
            settings.restore(cluster.broadcast_json(lambda: _restored_options(settings)))
        mx.random.seed(settings.seed)
        with _cuda_graphs() if settings.cuda_graphs else nullcontext():
            yield cluster


def _restored_options(settings: Settings) -> dict[str, object]:
    newest_checkpoint(settings.save_dir, settings.resume)  # a wrong path is named before default options fail
    return {name: getattr(settings, name) for name in settings.restored}


@contextmanager
def _cuda_graphs() -> Iterator[None]:
    """MXNet reads the variable whenever it lays out a static graph."""
    before, os.environ[_GRAPHS] = os.environ.get(_GRAPHS, "0"), "1"
    try:
        yield
    finally:
        os.environ[_GRAPHS] = before


@contextmanager
def _join_byteps(device: mx.Context) -> Iterator[Cluster]:
    if not find_spec("byteps"):
        raise EngineError("BytePS is not installed; run `resattn install-byteps`")
    if "BYTEPS_LOCAL_RANK" not in os.environ:
        raise EngineError("DMLC_ROLE is worker, so start this with `bpslaunch`, or unset it")
    from resattn.distributed.byteps_cluster import BytePSCluster

    watchdog = Watchdog()
    try:
        cluster = BytePSCluster(device, watchdog)
        yield cluster
        cluster.close()
        watchdog.stop()
    except BaseException as error:
        if isinstance(error, Stopped):
            cluster.close()  # all ranks are here, and rank 0 has finished saving
        status = report(error)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def choose_device(requested: str) -> mx.Context:
    in_byteps = os.environ.get("DMLC_ROLE") == "worker"
    local_rank = int(os.environ.get("BYTEPS_LOCAL_RANK", 0)) if in_byteps else 0
    if requested == "cpu" or (requested == "auto" and not stack.visible_gpus()):
        if in_byteps and stack.has_gpu_stack():
            raise EngineError("this BytePS is built for GPUs; for the CPU run `resattn install-byteps --gpu 0`")
        return mx.cpu()
    if not stack.has_gpu_stack():
        reason = stack.unsupported_gpu() or "this MXNet is built for CPUs; run `resattn install-byteps --gpu 1`"
        raise EngineError(f"--device {requested}: {reason}")
    number = int(requested.partition(":")[2] or local_rank)
    if in_byteps and number != local_rank:
        raise EngineError(
            f"--device {requested}: BytePS gives each process its GPU; choose them with CUDA_VISIBLE_DEVICES"
        )
    present = mx.context.num_gpus()
    if number >= present:
        raise EngineError(f"--device gpu:{number}: this machine shows {present} GPUs")
    return mx.gpu(number)
