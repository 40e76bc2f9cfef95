"""Which of a user's code counts, and which files a run must keep."""

from pathlib import Path

import pytest
from support import ROOT

from resattn.base.user_code.source import SourceFiles
from resattn.loop.run_code import RELEASED_SCRIPTS

FILES = {
    "mine.py": """
import numpy as np
import blocks.units as units
from helpers import scale, unused_helper

WEIGHT = 0.5
TABLE = {}

def loss(logits, targets):
    "Doc."
    masks = units.first(logits)
    return WEIGHT * scale(masks) * np.pi + TABLE.get("a", 0)

def other():
    return unused_helper(1)
""",
    "helpers.py": "def scale(x):\n    return 2 * x\n\ndef unused_helper(x):\n    import lazy\n",
    "lazy.py": "",
    "never.py": "",
    "blocks/__init__.py": "",
    "blocks/units.py": "from .shared import ONE\n\ndef first(x):\n    return ONE\n\ndef second(x):\n    return 2\n",
    "blocks/shared.py": "ONE = 1\nTWO = 2\n",
}


def source(file="mine.py", old="", new=""):
    """An empty `old` appends."""
    Path("blocks").mkdir(exist_ok=True)
    assert old in FILES[file]
    for name, text in (FILES | {file: FILES[file].replace(old, new) if old else FILES[file] + new}).items():
        Path(name).write_text(text)
    return SourceFiles(Path("mine.py"), "loss")


@pytest.mark.parametrize(
    "edit",
    [
        ("mine.py", "", "import scipy\nLIMIT = 3\ndef added(): return scipy.pi * LIMIT"),
        ("mine.py", "", "def masks(): pass\ndef logits(): pass"),  # the names of its own variables
        ("mine.py", "", "try:\n    import mlflow\nexcept ImportError:\n    mlflow = None"),
        ("mine.py", "", "from dataclasses import dataclass\n@dataclass\nclass Added: pass"),
        ("mine.py", "", "if __name__ == '__main__':\n    print(other())"),
        ("mine.py", '"Doc."', "# a comment"),
        ("mine.py", "unused_helper(1)", "unused_helper(2)"),
        ("helpers.py", "import lazy", "pass"),
        ("blocks/units.py", "return 2", "return 3"),
        ("blocks/shared.py", "TWO = 2", "TWO = 3"),
    ],
)
def test_what_the_function_does_not_use_does_not_count(edit):
    assert source().digest == source(*edit).digest


@pytest.mark.parametrize(
    "edit",
    [
        ("mine.py", "0.5", "0.6"),
        ("mine.py", "import numpy as np", "import math as np"),
        ("mine.py", "", "WEIGHT *= 2"),
        ("mine.py", "", "TABLE['a'] = 1"),
        ("mine.py", "", "if np.pi > 3:\n    WEIGHT = 1"),
        ("mine.py", "", "np.random.seed(1)"),
        ("mine.py", "", "import mxnet as mx\n@mx.optimizer.Optimizer.register\nclass Adam: pass"),
        ("helpers.py", "2 * x", "3 * x"),
        ("blocks/shared.py", "ONE = 1", "ONE = 1.5"),
        ("blocks/__init__.py", "", "print('an effect')"),
    ],
)
def test_what_the_function_reaches_counts(edit):
    assert source().digest != source(*edit).digest


@pytest.mark.parametrize("lookup", ["globals()[name]", "getattr(helpers, name)"])
def test_a_look_up_by_name_may_reach_anything(lookup):
    def digest(value):
        Path("helpers.py").write_text(f"def far(): return {value}")
        Path("m.py").write_text(f"import helpers\nfrom helpers import far\ndef f(name): return {lookup}")
        return SourceFiles(Path("m.py"), "f").digest

    assert digest(1) != digest(2)


def test_every_imported_neighbour_is_kept_and_no_other():
    assert source().files == {name: text.encode() for name, text in FILES.items() if name != "never.py"}


def test_the_script_is_known_as_ours():
    assert SourceFiles(ROOT / "train_cifar.py").digest in RELEASED_SCRIPTS
