"""Our nets through the whole trainer, in images a CPU-second, against their exports in tuned PyTorch and the limit."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import CORES, ON_GPU, RESATTN, STEPS, Bench, Throughput, not_run, peer, show
from benchmarks.pytorch import FasterTorchMode, compare, precisions, processor_has, torch_peer

_GFLOP_AN_IMAGE = 3.02  # of Attention-56
_WINOGRAD_FRACTION = 0.327  # of those are in 3 x 3 convolutions of stride 1, where F(4 x 4, 3 x 3) needs a quarter


@dataclass(frozen=True)
class _Work:
    model: str = "attention"
    options: dict[str, Any] = field(default_factory=dict)  # our flags, and the keywords of the export's `build`
    batch: int = 32
    period: int = STEPS // 2  # the steps in one timing; two timings warm up
    timings: int = 4

    def ours(self, bench: Bench, bfloat16: int = 0, threads: int = 1) -> Throughput:
        flags: list[Any] = [f"--{name.replace('_', '-')}={_flag(value)}" for name, value in self.options.items()]
        flags += "--model", self.model, "-b", self.batch, "--log-steps", self.period, f"--bfloat16={bfloat16}"
        data = bench.noise(self.batch * (self._last + 1))
        train = [*RESATTN, "train", "--data", data, "--lr", 0.001, "--save-dir", bench.new_run(), *flags]
        return self.timed(bench, "env", f"OMP_NUM_THREADS={threads}", *train, cores=CORES[-threads:])

    def in_torch(self, bench: Bench, bfloat16: int = 0) -> Callable[..., Throughput]:
        flags = "--architecture", json.dumps(self.options), "--batch", self.batch, "--period", self.period
        return partial(self.timed, bench, *torch_peer("loop", self.model, *flags, "--bfloat16", bfloat16))

    def timed(self, bench: Bench, *command: Any, cores: list[int] = CORES[-1:]) -> Throughput:
        return bench.throughput(*command, batch=self.batch, first=2 * self.period, last=self._last, cores=cores)

    @property
    def _last(self) -> int:
        return (2 + self.timings) * self.period


def _flag(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


_MINI = {"width": 1, "masks": True, "whiten": True, "output_scale": 0.111, "residual_stages": 3}  # as in cifar10-fast
_SMALLER = {
    "Attention-56 at width 0.25, batch 32": _Work(options={"width": 0.25}, period=4 * STEPS),
    **{
        f"attention_small-92 with {unit} units, batch 128": _Work(
            "attention_small", {"num_layers": 92, "unit": unit}, batch=128, period=STEPS // 4, timings=3
        )
        for unit in ("bottleneck", "resnext", "inception")
    },
    "attention_mini, batch 500": _Work("attention_mini", _MINI, batch=500),
}


def run(bench: Bench) -> None:
    kind = "a GPU" if ON_GPU else "AVX-512" if processor_has("avx512f") else "AVX2"
    for title, bfloat16 in precisions(f"Attention-56 on {kind}, batch 32"):
        _measure_attention56(bench, title, bfloat16)
    for title, work in _SMALLER.items():
        # Compiling these nets for a CPU takes PyTorch far longer than all the timings.
        found = bench.interleaved({"ours": partial(work.ours, bench), "torch": work.in_torch(bench)})
        show(title, found["ours"][:, 0], 1)
        compare(found["ours"], "PyTorch, eager", found["torch"])
    for other in sorted({"AVX2", "AVX-512"} - {kind}):
        not_run(f"on {other}, float32", f"this machine computes on {kind}")


def _measure_attention56(bench: Bench, title: str, bfloat16: int) -> None:
    work = _Work()
    torch = FasterTorchMode(work.in_torch(bench, bfloat16))
    contenders: dict[str, Callable[[], Any]] = {"ours": partial(work.ours, bench, bfloat16), "torch": torch}
    if not ON_GPU and len(CORES) > 1:
        contenders["two threads"] = partial(work.ours, bench, bfloat16, threads=2)
    if not bfloat16:
        contenders["plain Gluon"] = partial(work.timed, bench, *peer("gluon_loop", work.period))
    found = bench.interleaved({**contenders, "gflops": lambda: bench.run(*torch_peer("matmul", bfloat16)).answer})

    speed, wall_speed, _ = found["ours"].T
    show(title, speed, 1)
    compare(found["ours"], torch, found["torch"])
    if not bfloat16:
        compare(found["ours"], "plain Gluon", found["plain Gluon"])
    if "two threads" in found:
        show("  two threads over one, by the wall clock", found["two threads"][:, 1] / wall_speed)
    else:
        not_run("  two threads over one", "it needs two cores and no GPU")
    _show_limit(speed, found["gflops"])


def _show_limit(speed: np.ndarray, rounds: np.ndarray) -> None:
    """A limit is the best that the core was ever seen to do. Each round has the GFLOP a second of each library."""
    gflops, library = max((gflops, library) for libraries in rounds for library, gflops in libraries.items())
    fraction = speed * _GFLOP_AN_IMAGE / gflops
    show(f"  fraction of the limit, {library}'s {gflops:.0f} GFLOP a second", fraction)
    show(
        "    the same, not counting the multiplications that Winograd saves", fraction * (1 - 0.75 * _WINOGRAD_FRACTION)
    )
