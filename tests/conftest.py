import os
import sys

# Before MXNet is imported: two test processes share two cores, and sums must not depend on the machine.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pytest
from hypothesis import settings
from manual_parts import manual_example, manual_files  # noqa: F401
from shared_runs import half_trained, new_images, plain_run, tiny_backbone  # noqa: F401
from support import TINY, write_shapes

from resattn.launch import environment
from resattn.tools.__main__ import run

environment.prepare()
os.environ["MXNET_CUDNN_AUTOTUNE_DEFAULT"] = "0"  # it announces itself, and picks by the clock
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def gpus_only_by_name():
    """Or by launching workers. Set at import, it would also hide the GPUs from `support` in xdist's processes."""
    os.environ["NVIDIA_VISIBLE_DEVICES"] = "none"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def mxnet_seeded():
    """Or a test's random weights would depend on the tests before it."""
    if "mxnet" in sys.modules:
        sys.modules["mxnet"].random.seed(0)


@pytest.fixture
def random():
    """A generator for this test alone. One that a module shares draws by the order of its tests."""
    return np.random.default_rng(0)


@pytest.fixture
def own_feature_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("resattn.training.probes.features.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def cli(capsys):
    """Run a verb in this process, check its status, and return what it printed."""

    def call(verb, *args, status=0):
        capsys.readouterr()
        returned = run(verb, list(map(str, args)))
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return call


@pytest.fixture
def refusal(cli):
    """The one line with which a verb refuses."""

    def call(verb, *args):
        *_, line = lines = cli(verb, *args, status=2).err.splitlines()
        assert line.startswith("resattn: ") and all(each.startswith(("skipped", "warning: ")) for each in lines[:-1])
        return line

    return call


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The prefix of 96 + 31 easy images of 16 x 16 in three classes. Their folders lie beside it, in `images`."""
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder / "images/train", [32, 32, 32], seed=0)
    write_shapes(folder / "images/test", [11, 10, 10], seed=1)
    assert run("im2rec", [str(folder / "shapes"), str(folder / "images"), "-j", "1"]) == 0
    return folder / "shapes"


@pytest.fixture
def train(cli, shapes):
    """Train the tiny net on the shapes, into a folder."""
    return lambda folder, *flags, status=0: cli(
        "train", *TINY, "--data", shapes, "--save-dir", folder, *flags, status=status
    )
