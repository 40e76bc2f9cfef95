"""What goes wrong on a machine, as one line and a status."""

import errno
import sys
from pathlib import Path

import pytest
from support import TINY, TRAIN, execute

from resattn.base.errors import DataError
from resattn.launch.failure import report


@pytest.mark.parametrize(("code", "status"), [(errno.ESTALE, 1), (errno.EIO, 1), (errno.ENOENT, 2), (errno.ENOSPC, 2)])
def test_only_a_fault_that_would_last_turns_restarts_off(capsys, code, status):
    fault, wrapped = OSError(code, "the cause", "a.rec"), DataError("a.rec: the cause")
    wrapped.__cause__ = fault
    assert [report(fault), report(wrapped)] == [status] * 2
    assert capsys.readouterr().err == "resattn: a.rec: the cause\n" * 2


def limited(resource, amount):
    script = f"import os, resource as r, sys; r.setrlimit(r.RLIMIT_{resource}, [{amount}] * 2); os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-c", script, *TRAIN, *TINY]


def test_memory_that_runs_out_is_one_line(shapes):
    output = execute(*limited("DATA", 3 << 30), "--data", shapes, "--input-size", 512, "--width", 8, "-b", 16, status=2)
    assert (
        output.splitlines()[-1].startswith("resattn: out of memory; lower --batch-size") and "Traceback" not in output
    )


def test_a_full_disk_under_tensorboard_is_one_line(shapes):
    """The grid of samples is the first file to outgrow the limit."""
    output = execute(*limited("FSIZE", 5000), "--data", shapes, "--tensorboard", 1, "--save-dir", "r", status=2)
    assert output.endswith("resattn: r/events.out.tfevents.*: File too large\n") and "Traceback" not in output
    assert not list(Path().rglob("*.part"))
