"""Each --compression: Attention-56's exchange, and a narrow one's accuracy on the digits, on two workers."""

from functools import partial

from benchmarks.harness import CORES, RESATTN, Bench, history, launched, show
from benchmarks.speed.exchange import measure

KINDS = ("none", "fp16", "onebit", "topk")


def run(bench: Bench) -> None:
    bench.run(*RESATTN, "im2rec", "data/digits", "digits")

    def both(kind: str) -> list[float]:
        flags = ["--config", "digits", "-b", 16, "--compression", kind, "--save-dir", folder := bench.new_run()]
        bench.run(*launched(), *RESATTN, "train", *flags, cores=CORES[-2:])
        last = history(folder)[-1]
        return [*measure(bench, kind, steps=5)[:2], 32e3 / last["speed"], 100 * last["val_accuracy"]]

    for kind, values in bench.interleaved({kind: partial(both, kind) for kind in KINDS}).items():
        for title, column in zip(
            ("exchange, ms", "exchange, MB", "digits, ms a step", "digits, last accuracy in %"), values.T, strict=True
        ):
            show(f"{kind}: {title}", column, 1)
