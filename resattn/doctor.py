"""Checks of the machine and the installation. Those that load a library run in a process of their own."""

import os
import platform
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata

from resattn.base.errors import EngineError
from resattn.launch import environment, stack

_PINNED = {"numpy": "1.23.5", "gluoncv": "0.10.5.post0", "nvidia-dali-cuda110": "1.34.0"}
_SECONDS = 180


@dataclass(frozen=True)
class CheckResult:
    subject: str
    ok: bool
    detail: str
    remedy: str = ""


def examine() -> Iterator[CheckResult]:
    yield _versions()
    yield _devices()
    yield _in_subprocess("MXNet", "step", "reinstall resattn in a new venv; on a GPU, check the driver with nvidia-smi")
    yield _in_subprocess("DALI", "batch", f"pip install --force-reinstall --no-deps {stack.DALI}")
    launcher = [sys.executable, *"-I -m resattn.tools launch -n 1 --servers 1 --timeout 60 --".split()]
    yield _in_subprocess("BytePS", "push_pull", "resattn install-byteps", launcher)
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    yield CheckResult("Open files", files >= 1024 or files < 0, f"{files} at most", "ulimit -n 1024")
    free = shutil.disk_usage("/dev/shm").free >> 20 if os.path.isdir("/dev/shm") else 0
    enough = free >= 1024 or not stack.has_gpu_stack()  # the CPU build of BytePS keeps nothing there
    yield CheckResult(
        "Shared memory", enough, f"{free:,} MB free in /dev/shm", "GPUs need 1 GB: docker run --shm-size=2g"
    )


def _versions() -> CheckResult:
    names = ["resattn", *stack.WHEELS, *_PINNED, "byteps"]
    found = {name: each.version for name in names for each in metadata.distributions(name=name)}
    detail = ", ".join(f"{name} {version}" for name, version in {"Python": platform.python_version(), **found}.items())
    own = stack.has_own_gpu_stack()  # it comes with its DALI
    if not own and sum(name in found for name in stack.WHEELS) != 1:
        return CheckResult(
            "Versions", False, detail, "pip uninstall mxnet mxnet-cu112; resattn install-byteps --gpu 0 (or 1)"
        )
    pinned = {name: version for name, version in _PINNED.items() if not (own and "dali" in name)}
    wrong = [f"{name}=={version}" for name, version in pinned.items() if found.get(name) != version]
    return CheckResult("Versions", not wrong, detail, f"pip install {' '.join(wrong)}")


def _devices() -> CheckResult:
    gpus, cuda = stack.capabilities(), stack.driver_cuda()
    reason = None if stack.has_own_gpu_stack() else stack.unsupported_gpu()
    machine = f"{len(os.sched_getaffinity(0))} cores, " + (
        f"GPUs of compute capability {', '.join(map(str, gpus))}" if gpus else "no GPU"
    )
    suits_gpu = bool(gpus) and not reason
    if suits_gpu and cuda and cuda < stack.FUSING_DRIVER:
        reason = "the driver is older than 520, so MXNet's pointwise fusion is off"
    built_for = "GPUs" if stack.has_gpu_stack() else "CPUs"
    detail = f"{machine}; MXNet is built for {built_for}" + (f"; {reason}" if reason else "")
    return CheckResult(
        "Devices", suits_gpu == stack.has_gpu_stack(), detail, f"resattn install-byteps --gpu {int(suits_gpu)}"
    )


def _in_subprocess(subject: str, probe: str, remedy: str, launcher: list[str] | None = None) -> CheckResult:
    command = [*(launcher or []), sys.executable, "-I", "-m", "resattn.doctor", probe]
    try:
        answer = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return CheckResult(subject, False, f"no answer in {_SECONDS} s", remedy)
    lines = (answer.stderr if answer.returncode else answer.stdout).strip().splitlines()
    return CheckResult(subject, not answer.returncode, lines[-1] if lines else f"status {answer.returncode}", remedy)


def _probe_step() -> str:
    import mxnet as mx
    import numpy as np

    from resattn.distributed.startup import choose_device
    from resattn.net.architecture import Architecture
    from resattn.net.compile import compile_net

    device = choose_device("auto")
    net = Architecture("attention", 10, False, {"width": 0.125}).build((32, 32), mx.cpu())
    images = np.random.default_rng(0).normal(size=(16, 3, 32, 32))

    def gradient(network: Callable[..., mx.nd.NDArray], where: mx.Context) -> np.ndarray:
        with mx.autograd.record():
            loss = -network(mx.nd.array(images, where)).log_softmax()[:, 0]
        loss.backward()
        return net.output.weight.grad().asnumpy()

    expected = gradient(net, mx.cpu())
    net.collect_params().reset_ctx(device)
    on_gpu = device.device_type == "gpu"
    network = compile_net(net, fused=True)  # as in training: only a hybridized net makes a GPU compile kernels
    error = np.linalg.norm(gradient(network, device) - expected) / np.linalg.norm(expected)
    how = f"on {device}" if on_gpu else "with the fused operators"
    verdict = f"a training step {how} is within {error:.0e} of the plain CPU's"
    if not error < 0.02:  # an Ampere GPU multiplies in TF32
        sys.exit(verdict)
    return verdict


def _probe_batch() -> str:
    from PIL import Image

    from resattn.data.images import StoredImage
    from resattn.data.preprocessor import Preprocessor
    from resattn.data.transform import EvalTransform
    from resattn.distributed.startup import choose_device

    image, device = StoredImage(Image.new("RGB", (16, 16), (200, 100, 50))), choose_device("auto")
    batch = Preprocessor(EvalTransform((8, 8), (0, 0, 0), (1, 1, 1)), 4, device)([image] * 4)
    colour = batch.mean(axis=(0, 2, 3)).asnumpy().round().tolist()
    if colour != [200, 100, 50]:
        sys.exit(f"decoded the wrong colour, {colour}")
    return f"decoded a batch on {device}"


def _probe_push_pull() -> str:
    import mxnet as mx

    from resattn.config.settings import Settings
    from resattn.distributed.startup import open_cluster

    with open_cluster(Settings()) as cluster:
        total = cluster.sum("probe", mx.nd.arange(1000, ctx=cluster.device)).sum().asscalar()
    if total != 499500:
        sys.exit(f"a push-pull gave {total}")
    return "a push-pull through a server came back right"


if __name__ == "__main__":
    try:
        environment.prepare()
        print({"step": _probe_step, "batch": _probe_batch, "push_pull": _probe_push_pull}[sys.argv[1]]())
    except EngineError as error:
        sys.exit(str(error))
