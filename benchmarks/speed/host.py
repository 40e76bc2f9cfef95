"""What a step of Attention-56 at batch 128 asks of the host, on stand-in GPUs that do no work."""

import json
from functools import partial

from benchmarks.harness import CORES, ROOT, Bench, show

COLUMNS = ("nanoseconds", "synchronisations", "copies", "launches")


def run(bench: Bench) -> None:
    data = bench.noise(128 * 2 * 32)

    def cost(gpus: int, *arguments: object) -> list[float]:
        rehearsal = [
            "env",
            "REHEARSAL_COMPUTES=0",
            "MXNET_CUDNN_AUTOTUNE_DEFAULT=0",
            ROOT / "tests/rehearsal/rehearse",
            gpus,
        ]
        bench.run(*rehearsal, *arguments, cores=CORES)
        found = json.loads((bench.folder / "cost.json").read_text())
        return [found.get(name, 0) for name in COLUMNS]

    def ours(gpus: int, *flags: str) -> list[float]:
        return cost(gpus, "bpslaunch", *step, "--data", data, "--mix-up=1", "--save-dir", bench.new_run(), *flags)

    step = ["python", "-m", "benchmarks.programs.host_step"]
    found = bench.interleaved(
        {
            "plain Gluon": partial(cost, 1, "env", "MXNET_CUDNN_LIB_CHECKING=0", *step, "plain"),
            "ours": partial(ours, 1),
            "--float16": partial(ours, 1, "--float16=1"),
            "--cuda-graphs": partial(ours, 1, "--cuda-graphs=1"),
            "two GPUs": partial(ours, 2),
            "--batch-norm sync": partial(ours, 2, "--batch-norm=sync"),
        }
    )
    for name, costs in found.items():
        show(f"{name}, CPU milliseconds", costs[:, 0] / 1e6, 1)
        if name != "plain Gluon":
            peer = "two GPUs" if name == "--batch-norm sync" else "plain Gluon"
            show(f"  over {peer}", costs[:, 0] / found[peer][:, 0])
        for column, counted in enumerate(COLUMNS[1:], 1):
            show(f"  {counted}", costs[:, column], 0)
