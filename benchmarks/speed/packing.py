"""Packing, against MXNet's im2rec on the same cores, and from archives."""

import shutil
import sys
import tarfile
from functools import partial
from pathlib import Path

from benchmarks.harness import CORES, RESATTN, Bench, show
from resattn.launch import stack

PROCESSES = ["--num-thread", len(CORES)]
# A process's peak memory starts at its parent's, so a small parent has to stand between.
_PEAK = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(resource.getrusage(-1)[2])"


def run(bench: Bench) -> None:
    _against_mxnet(bench)
    _from_archives(bench)


def _against_mxnet(bench: Bench) -> None:
    def seconds(*command: object) -> float:
        return bench.run(*command, "--resize", 256, *PROCESSES, cores=CORES).seconds

    for size, count in ((500, 375), 3000), ((2048, 1536), 400):
        folder = bench.photos(size, count)
        theirs = [sys.executable, stack.mxnet_folder() / "tools/im2rec.py", f"list{size[0]}", folder]
        bench.run(*theirs, "--list", "--recursive")
        found = bench.interleaved(
            {"ours": partial(seconds, *RESATTN, "im2rec", "ours", folder), "theirs": partial(seconds, *theirs)}
        )
        show(f"{count} photos of {size[0]} x {size[1]}: ours, photos a second", count / found["ours"], 0)
        show("  times MXNet's speed", found["theirs"] / found["ours"])


def _from_archives(bench: Bench) -> None:
    few, many = (bench.photos((500, 375), count) for count in (300, 3000))
    for ending in "", ".zip", ".tar", ".tar.gz":
        small, large = (_archived(folder, ending) for folder in (few, many))
        if ending:
            seconds = partial(_cpu_seconds, bench, *RESATTN, "im2rec", "new", "--resize", 256)
            found = bench.interleaved({"archive": partial(seconds, large), "folder": partial(seconds, many)})
            show(f"3000 photos from a {ending}: CPU time over the folder's", found["archive"] / found["folder"])
        peaks = [
            bench.run(sys.executable, "-c", _PEAK, *RESATTN, "im2rec", "new", each).answer for each in (large, small)
        ]
        show(f"3000 photos from a {ending or 'folder'}: peak memory over that for a tenth", [peaks[0] / peaks[1]])


def _cpu_seconds(bench: Bench, *command: object) -> float:
    return bench.run(*command, *PROCESSES, cores=CORES).cpu_seconds


def _archived(folder: Path, ending: str) -> Path:
    path = folder.with_name(folder.name + ending)
    if ending == ".zip":
        shutil.make_archive(str(folder), "zip", folder)
    elif ending:  # with each hard link as a file of its own
        with tarfile.open(path, "w:gz" if ending == ".tar.gz" else "w", dereference=True) as tar:
            tar.add(folder, folder.name)
    return path
