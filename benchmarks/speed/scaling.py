"""Two workers with a core each, against two unconnected processes at the same time."""

from benchmarks.harness import CORES, ON_GPU, Bench, finish, history, launched, show, steady_training


def run(bench: Bench) -> None:
    def joined() -> float:
        bench.run(*launched(), *steady_training(bench, folder := bench.new_run(), workers=2), cores=CORES[-2:])
        return history(folder)[-1]["speed"]

    def apart() -> float:
        folders = [bench.new_run(), bench.new_run()]
        commands = [
            [*steady_training(bench, folder), "--device", f"gpu:{n}" if ON_GPU else "cpu"]
            for n, folder in enumerate(folders)
        ]
        for process in [
            bench.start(*command, cores=[core]) for command, core in zip(commands, CORES[-2:], strict=True)
        ]:
            finish(process)
        return sum(history(folder)[-1]["speed"] for folder in folders)

    found = bench.interleaved({"two workers": joined, "two unconnected processes": apart})
    for name, values in found.items():
        show(f"{name}, images a second", values, 1)
    show("  the workers' speed over that", found["two workers"] / found["two unconnected processes"])
