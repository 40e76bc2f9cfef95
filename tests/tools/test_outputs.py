"""No verb destroys a file, and every verb replaces its own output."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import BIN, TINY, execute, save_photos

import resattn
from resattn.base.outputs import is_output, write_output
from resattn.tools.__main__ import run


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    assert run("train", [*TINY, *map(str, ["--data", shapes, "--save-dir", folder / "run", "--log-dir", folder])]) == 0
    return folder / "run"


@pytest.fixture
def command(trained, shapes):
    shutil.copytree(trained, "run", symlinks=True)
    save_photos("photos/a.png", "photos/b.png")
    return lambda line: line.replace("SET", str(shapes)).split()


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


WRITERS = {
    "explain run photos": ["explain.png"],
    "explain run photos -o x.svg": ["x.svg"],
    "masks run photos -o x.pdf": ["x.pdf"],
    "curves run --csv points.csv": ["curves.png", "points.csv"],
    "compare run": ["compare.png"],
    "check SET": ["contact-sheet.png"],
    "audit SET --init-from run --csv audit.csv": ["audit.png", "audit.csv"],
    "evaluate run --csv rows.csv": ["confusion.png", "mistakes.png", "rows.csv"],
    "report run --mistakes 1": ["report.html"],
    "export run": ["model.onnx"],
    "export run --preprocess 1": ["model.onnx", "model_predict.py"],
    "export run --format mxnet": ["model-symbol.json", "model-0000.params"],
}


@pytest.mark.parametrize(("line", "outputs"), WRITERS.items())
def test_a_verb_replaces_its_own_outputs_and_no_other_file(cli, refusal, command, line, outputs):
    for name in outputs:
        shutil.copy("photos/a.png", name)
        before = contents()
        assert f"{name}: this file exists" in refusal(*command(line))
        assert contents() == before
        os.remove(name)
    cli(*command(line))
    for name in outputs:
        os.utime(name, (0, 0))
    cli(*command(line))
    assert all(os.stat(name).st_mtime > 0 for name in outputs)
    unmarked = [name for name in outputs if name.endswith((".csv", ".json", ".params", ".py"))]
    assert set(map(str, Path().glob(".*"))) == {f".{name}.sum" for name in unmarked}


def test_inputs_and_checkpoints_are_refused_by_any_name(cli, refusal, command):
    Path("labels.csv").write_text("file,label\nphotos/a.png,0\nphotos/b.png,1\n")
    Path("link.png").symlink_to("photos/a.png")
    shutil.copy("run/last/log.txt", "a.log")
    cli(*command("explain run photos -o own.png"))
    before = contents()
    for line, cause in {
        "evaluate run --data labels.csv --csv labels.csv": "an input",
        "evaluate run --data labels.csv --csv photos/b.png": "did not write it",
        "evaluate run --csv confusion.png": "two outputs",
        "evaluate run -o labels.csv": "is a file",
        "evaluate run --csv /dev/null": "no plain file",
        "explain run photos/a.png -o photos/a.png": "an input",
        "explain run photos/a.png -o link.png": "an input",
        "explain run own.png -o photos/../own.png": "an input",
        "explain run photos -o photos/b.png": "did not write it",
        "masks run photos -o own.png": "did not write it",
        "curves a.log --csv a.log": "an input",
        "curves run --csv run/metrics.jsonl": "did not write it",
        "export run -o labels.csv": "did not write it",
        "export run -o photos": "a folder",
        "export run -o run/best/net.params": "a checkpoint's file",
    }.items():
        assert cause in refusal(*command(line)), line
    with pytest.raises(resattn.EngineError, match="a checkpoint's file"):
        resattn.load("run").export("run/last/net.params")
    assert contents() == before


def test_a_downloaded_model_stays(refusal, command):
    save_file({"weight": np.ones(3)}, "model.safetensors", {"format": "pt"})
    assert "did not write it" in refusal(*command("export run --format safetensors"))


def test_an_archive_that_holds_an_export_stays(cli, refusal, command):
    cli(*command("export run"))
    with tarfile.open("backup.tar", "w") as archive:
        archive.add("model.onnx")
    assert "did not write it" in refusal(*command("export run -o backup.tar"))


def test_a_table_is_known_in_a_new_process_until_it_is_edited(cli, refusal, command):
    cli(*command("curves run --csv points.csv"))
    execute(BIN / "resattn", *command("curves run --csv points.csv"))
    Path("points.csv").write_bytes(edited := Path("points.csv").read_bytes().replace(b"\nrun,", b"\nmine,"))
    assert "it is not as `resattn curves` wrote it" in refusal(*command("curves run --csv points.csv"))
    assert Path("points.csv").read_bytes() == edited


def test_a_picture_inside_the_input_folder_is_not_read_back(cli, command):
    for _ in range(2):
        assert "of 2 images" in cli(*command("explain run photos -o photos/heat.png")).out


def test_an_empty_file_is_replaced_and_a_link_is_followed():
    Path("empty").touch()
    Path("link").symlink_to("empty")
    write_output("audit", Path("link"), b"rows")
    assert Path("link").is_symlink() and Path("empty").read_bytes() == b"rows"
    assert is_output("audit", Path("empty")) and not is_output("curves", Path("empty"))


def test_tune_keeps_the_files_that_are_not_its_own(refusal, shapes):
    Path("space.yaml").write_text("lr: [0.01, 0.02]")
    for name, cause in ("study.db", "is no study"), ("best.yaml", "did not write it"):
        Path(name).write_text("mine")
        assert cause in refusal("tune", *TINY, "--data", shapes, "--space", "space.yaml", "--study", ".")
        assert Path(name).read_text() == "mine" and not Path("trial-0").exists()
        os.remove(name)


def test_masks_fails_after_skipping_a_file(cli, command):
    Path("photos/c.png").write_text("not an image")
    assert "skipped photos/c.png" in cli(*command("masks run photos"), status=1).err
    assert Path("masks.png").exists()
