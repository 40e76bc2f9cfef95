"""A TMPDIR without room. A limit on a file's size stands in for it, since mounting a small disk takes root."""

import errno
import os
import sys
from pathlib import Path

import pytest
from support import BIN, execute

from resattn.base.temporary import temporary_folder
from resattn.launch.failure import report


def test_int8_export_names_the_folder_and_the_remedy(train):
    train("run", "--width", 0.5, "--epochs", 1)
    os.mkdir(folder := os.path.abspath("small"))
    limit = (
        "import os, resource as r, sys; r.setrlimit(r.RLIMIT_FSIZE, [100_000] * 2); os.execv(sys.argv[1], sys.argv[1:])"
    )
    said = execute(sys.executable, "-c", limit, BIN / "resattn", "export", "run", "--int8", status=2, TMPDIR=folder)
    assert said.splitlines()[-1].startswith(f"resattn: {folder}: no room for temporary files") and "set TMPDIR" in said
    assert "Traceback" not in said and not Path("model.onnx").exists() and not list(Path(folder).glob("resattn-*"))


def test_another_fault_is_not_blamed_on_the_folder():
    with pytest.raises(KeyError), temporary_folder():
        raise KeyError


def test_a_failed_write_that_names_no_file_points_to_tmpdir_too(capsys, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/scratch/me")
    assert report(OSError(errno.ENOSPC, "No space left on device")) == 2
    assert "or in /scratch/me, or set TMPDIR" in capsys.readouterr().err
