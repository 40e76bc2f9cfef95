import hashlib
import http.server
import os
import shutil
import threading
from dataclasses import replace
from functools import partial
from inspect import getsource
from pathlib import Path

import numpy as np
import pytest

from resattn.data.sources.download import ARCHIVES


@pytest.fixture
def served(monkeypatch):
    """A tiny archive in CIFAR-10's layout, behind a redirect as Toronto's is."""
    folder = Path("outer/cifar-10-batches-bin")
    folder.mkdir(parents=True)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        (folder / f"{name}.bin").write_bytes(np.repeat(np.arange(2, dtype=np.uint8), 3073).tobytes())
    (folder / "batches.meta.txt").write_text("ant\nbee\n")
    archive = Path(shutil.make_archive("served/cifar-10-binary", "gztar", "outer"))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/moved"):
                return super().do_GET()
            self.send_response(301)
            self.send_header("Location", self.path.removeprefix("/moved"))
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory="served")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("RESATTN_CIFAR_URL", f"http://127.0.0.1:{server.server_port}/moved/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield archive
        server.shutdown()


def vouch_for(archive, field, monkeypatch):
    checksum = hashlib.new(field.removeprefix("mirror_"), archive.read_bytes()).hexdigest()
    monkeypatch.setitem(ARCHIVES, "cifar10", replace(ARCHIVES["cifar10"], **{field: checksum}))


def test_the_mirrors_checksums_are_gluons():
    from mxnet.gluon.data.vision import CIFAR10, CIFAR100

    for archive, gluons in zip(ARCHIVES.values(), (CIFAR10, CIFAR100), strict=True):
        assert repr((archive.name, archive.mirror_sha1)) in getsource(gluons)


@pytest.mark.parametrize("field", ["sha256", "mirror_sha1"])
def test_a_download_with_either_checksum_is_packed_and_kept(served, field, cli, monkeypatch):
    vouch_for(served, field, monkeypatch)
    cli("im2rec", "data/c", "cifar10", "-j", 1)
    served.unlink()
    assert "10 train, 2 test" in cli("im2rec", "data/again", "CIFAR-10", "-j", 1).out


def test_a_mirror_may_be_a_folder(served, cli, monkeypatch):
    vouch_for(served, "sha256", monkeypatch)
    monkeypatch.setenv("RESATTN_CIFAR_URL", served.parent.absolute().as_uri())
    assert "10 train, 2 test" in cli("im2rec", "data/c", "cifar10", "-j", 1).out


def test_a_wrong_or_missing_download_leaves_nothing(served, refusal):
    assert f"has the SHA-256 {hashlib.sha256(served.read_bytes()).hexdigest()}" in refusal("im2rec", "d/c", "cifar10")
    assert "404" in refusal("im2rec", "d/c", "cifar100")
    assert os.listdir("d") == []


def test_another_file_of_the_same_name_is_not_replaced(served, refusal):
    Path(served.name).write_text("mine")
    assert "not the official file" in refusal("im2rec", "c", "cifar10")
    assert Path(served.name).read_text() == "mine"
