"""What a step costs the host on stand-in GPUs that do no work: `plain` for a Gluon loop, or the trainer's flags.

DALI's own threads, which prefetch beside the training, are left out of the times as they are of the counts.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from rehearsal_calls import calls, skip_bulk

from resattn.launch import environment
from resattn.tools.__main__ import run

BATCH, WARM_STEPS, TIMED_STEPS = 128, 6, 24


class Meter:
    def __init__(self) -> None:
        self._steps = 0
        self._before = Counter[str]()

    def after_step(self) -> None:
        self._steps += 1
        skip_bulk(self._steps < WARM_STEPS + TIMED_STEPS)
        if self._steps == WARM_STEPS:
            self._before = self._read()
        elif self._steps == WARM_STEPS + TIMED_STEPS and os.environ.get("BYTEPS_LOCAL_RANK", "0") == "0":
            spent = self._read() - self._before
            Path("cost.json").write_text(json.dumps({name: total / TIMED_STEPS for name, total in spent.items()}))

    @staticmethod
    def _read() -> Counter[str]:
        import mxnet as mx

        mx.nd.waitall()
        ours = (each for each in Path("/proc/self/task").iterdir() if "DALI" not in (each / "comm").read_text())
        return calls() + Counter(nanoseconds=sum(int((each / "schedstat").read_text().split()[0]) for each in ours))


def plain_loop(meter: Meter) -> None:
    from benchmarks.programs.gluon_loop import make_step

    step = make_step(BATCH)
    for _ in range(WARM_STEPS + TIMED_STEPS):
        step()
        meter.after_step()


def our_trainer(meter: Meter, flags: list[str]) -> int:
    environment.prepare()
    from resattn.optim.updater import Updater

    apply = Updater.apply

    def metered(updater: Updater, *arguments: Any) -> None:
        apply(updater, *arguments)
        meter.after_step()

    Updater.apply = metered  # type: ignore[assignment]
    return run("train", [*flags, f"--batch-size={BATCH}", f"--steps={WARM_STEPS + TIMED_STEPS}", "--tensorboard=0"])


if __name__ == "__main__":
    if sys.argv[1] == "plain":
        plain_loop(Meter())
    else:
        sys.exit(our_trainer(Meter(), sys.argv[1:]))
