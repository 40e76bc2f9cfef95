"""Records appear whole or not at all, whatever happens to the packer."""

import os
import signal
import sys
from pathlib import Path

import pytest
from support import (
    ROOT,
    marked,
    save_photos,
    start,
    wait_for,
    write_shapes,
)

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset


def test_any_number_of_processes_writes_the_same_parts_which_read_as_one(cli):
    write_shapes(Path("in"), [40, 40], seed=0)
    for processes in 1, 3:
        cli("im2rec", f"{processes}/p", "in", "-j", processes, "--part-size", 0.02)
    files = [{path.name: path.read_bytes() for path in Path(folder).iterdir()} for folder in "13"]
    assert files[0] == files[1] and "p_train.3.rec" in files[0]
    assert len(open_dataset("1/p").split("train")) == 80


def test_repacking_in_one_file_removes_the_earlier_parts(cli):
    write_shapes(Path("in"), [40, 40], seed=0)
    cli("im2rec", "1/p", "in", "-j", 1, "--part-size", 0.02)
    assert Path("1/p_train.3.rec").exists()
    cli("im2rec", "1/p", "in")
    assert sorted(os.listdir("1")) == ["p.json", "p_train.idx", "p_train.names", "p_train.rec"]


def test_a_killed_run_leaves_no_pair_and_no_process():
    save_photos(*(f"in/{n % 2}/{n}.jpg" for n in range(40)))
    os.mkfifo("in/0/never.jpg")  # holds the run in its middle
    packer = start(sys.executable, ROOT / "tools/im2rec.py", "p", "in", "-j", 2, "--seed", 1)
    wait_for(lambda: len(marked()) == 3)
    packer.send_signal(signal.SIGKILL)
    packer.communicate()
    wait_for(lambda: not marked(), 10)
    with pytest.raises(DataError, match="no such file"):
        open_dataset("p")


@pytest.mark.parametrize("flags", [[], ["--recursive"]])
def test_a_second_packer_is_refused_and_sigterm_leaves_nothing(refusal, flags):
    save_photos(*(f"in/{n % 2}/{n}.jpg" for n in range(200)))
    os.mkfifo("in/0/never.jpg")
    packer = start(sys.executable, ROOT / "tools/im2rec.py", "out/p", "in", "-j", 2, *flags)
    wait_for(lambda: list(Path().glob("out/.*.rec.part")))
    assert "out/p: another process is packing it" in refusal("im2rec", "out/p", "in")
    packer.terminate()
    packer.communicate(timeout=30)
    wait_for(lambda: not marked(), 10)
    assert packer.returncode == -signal.SIGTERM and os.listdir("out") == ["p.lst"] * bool(flags)


@pytest.mark.parametrize("flags", [[], ["--recursive"]])
def test_an_interruption_between_the_making_of_two_drafts_leaves_neither(cli, monkeypatch, flags):
    def interrupting(path, *args, **options):
        if path.name.endswith(".idx.part"):
            raise KeyboardInterrupt
        return open(path, *args, **options)

    write_shapes(Path("in"), [4, 4], seed=0)
    monkeypatch.setattr(Path, "open", interrupting)
    cli("im2rec", "out/p", "in", "-j", 1, *flags, status=130)
    assert os.listdir("out") == ["p.lst"] * bool(flags)


def test_sigterm_is_not_lost_when_it_comes_during_a_fork():
    program = """
import os, signal, time
from pathlib import Path
from resattn.data.records.record_writer import sole_writer
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))
with sole_writer(Path("p")):
    os.fork() or os._exit(0)
    time.sleep(10)
"""
    packer = start(sys.executable, "-c", program)
    assert packer.communicate(timeout=60)[0] == "" and packer.returncode == -signal.SIGTERM
