"""What holds for every part from a user's file: it takes effect, resumes exactly, and fails in one line."""

import json
import re
from pathlib import Path

import pytest
from manual_parts import MANUAL
from support import TINY, TRAIN, execute, launcher, needs_same_bits, outcome, records, rewind

pytestmark = pytest.mark.usefixtures("manual_files")


EVERYTHING = [
    *"--augment mine.py:sometimes --loss mine.py:noisy --schedule mine.py:inverse_sqrt --warmup-epochs 5".split(),
    *"--callback mine.py:Stop --log-masks --save-steps 1".split(),
]


@pytest.mark.parametrize("word", ["mine.py:loss", "mine.py:cutout", "mine.py:lamb"])
def test_a_part_and_its_keyword_argument_change_what_is_learnt(manual_example, word):
    manual_example(word, "--epochs", 1)
    manual_example(word, "--epochs", 1, "--save-dir", "default", keywords=False)
    assert outcome("r")["last"] != outcome("default")["last"]


def test_all_parts_resume_exactly_also_between_a_request_to_stop_and_the_stop(train, cli):
    train(
        "whole", "-b", 32, "--epochs", 3, *EVERYTHING, "--optimizer", "mine.py:Counting", "--callback-kwargs", "step=4"
    )
    assert [(record["step"], record["seen"]) for record in records("whole")] == [(3, 1), (6, 2)]
    rewind("whole", "again", "epoch-0001.33333333")
    Path("mine.py").unlink()
    cli("train", "--config", "again/config.yaml", "--resume", "again")
    assert outcome("again") == outcome("whole")


@needs_same_bits
@pytest.mark.slow
@pytest.mark.parametrize("norm", ["local", "sync"])
def test_two_workers_stop_together_and_resume_exactly(shapes, norm):
    two = [*launcher("-n", 2, "--servers", 1), *TRAIN]
    flags = [*TINY, "--data", shapes, "-b", 16, "--epochs", 3, *EVERYTHING, "--optimizer", "mine.py:lamb"]
    execute(*two, *flags, "--batch-norm", norm, "--callback-kwargs", "step=5", "--save-dir", "whole")
    assert [(record["step"], record["seen"]) for record in records("whole")] == [(3, 1), (6, 2), (7, 3)]
    assert [key for key in records("whole")[-1] if key.endswith("_mean")] == ["val_mask1_mean", "val_mask2_mean"]
    rewind("whole", "again", "epoch-0001.66666666")
    execute(*two, "--config", "again/config.yaml", "--resume", "again")
    assert outcome("again") == outcome("whole")


@pytest.mark.parametrize(
    ("flags", "source", "message"),
    [
        ("--optimizer f.py:f", "def f(): return 'lamb'", "f.py: f returned a str, not an MXNet optimizer"),
        ("--optimizer f.py:f --optimizer-kwargs decya=1", "def f(decay): pass", "takes no decya, which --optimizer-kwargs sets; did you mean decay?"),
        ("--schedule f.py --warmup-epochs 5", "def schedule(p): return -1", "returned -1 at step 0, not a factor"),
        ("--augment f.py", "def augment(images): pass", "f.py: augment returned a NoneType"),
        ("--augment f.py", "def augment(images):\n    return images.nothing", "f.py, line 2: AttributeError"),
        ("--augment f.py", "def augment(images): return images[:8]", "images of 8 x 16 x 3, not 16 x 16 x 3"),
        ("--augment f.py", "def augment(images): return images[99]", "f.py: DALI cannot run augment: "),
        ("--callback f.py", "def callback(report):\n    report.values['x']", "f.py, line 2: KeyError"),
        ("--callback f.py", "def callback(report): report.values['lr'] = 1", "'lr' cannot be a new value's name"),
        ("--callback f.py:C", "class C: pass", "must derive from resattn.library.Callback"),
        ("--loss mine.py --model mine.py:TwoHeads --width 1", "", "a further output of the net would become loss's epsilon"),
        ("--callback f.py:C", "from resattn.library import Callback\nclass C(Callback):\n    def on_epoch_end(self): pass", "f.py: C.on_epoch_end would never be called; the hooks are on_start, on_step, on_report and close"),
        ("--callback f.py", "def callback(report): report.should_stop = True", "self.should_stop = True in a Callback"),
        ("--callback f.py", "def callback(report): return True", "callback returned True to no effect"),
        ("--augment f.py", "def augment(images): return images / 255.", "f.py: augment returned floats, not uint8 from 0 to 255"),
        ("--optimizer f.py:f", "import mxnet as mx\ndef f(): return mx.optimizer.LAMB(learning_rate=0.001)", "f.py: f sets a learning_rate, which --lr would replace"),
        ("--loss f.py", "import mxnet as mx\ndef loss(z, t): return mx.nd.array(z.asnumpy()[:, 0])", "f.py: this loss has no gradient"),
        ("--loss f.py", "import mxnet as mx\ndef loss(z, t): return (t * mx.nd.array(z.asnumpy())).sum(axis=1)", "f.py: this loss has no gradient"),
        ("--loss f.py", "def loss(z, t):\n    import mine", "line 2: ModuleNotFoundError: No module named 'mine'; import a neighbour at the top"),
        ("--callback gone.py", "", "gone.py: no such file, which --callback names"),
        ("--loss mine.py:sparse_masks --masks 0", "", "takes masks, and --model attention_mini --masks 0 has none"),
    ],
)  # fmt: skip
def test_a_fault_in_any_part_is_one_line(refusal, shapes, flags, source, message):
    Path("f.py").write_text(source)
    assert message in refusal("train", *TINY, "--data", shapes, "-b", 96, *flags.split())


@pytest.mark.slow
def test_the_manuals_grid_is_compared_moved_and_retrained(cli, shapes):
    Path("ideas.yaml").write_text(re.search(r"```yaml\n(# ideas.yaml.*?)```", MANUAL.read_text(), re.S)[1])
    cli("tune", "--grid", "ideas.yaml", *TINY[:4], "--data", shapes, "--epochs", 1, "--seed", 1, "--tensorboard", 0)
    groups = json.loads(cli("compare", "runs/ideas", "--json").out)["groups"]
    assert [group["name"] for group in groups] == ["baseline", "cutout", "sparse-0.1", "sparse-1", "lamb"]
    Path("runs/ideas").rename("elsewhere")
    Path("mine.py").unlink()
    cli("train", "--config", "elsewhere/cutout-seed1/config.yaml", "--save-dir", "again")
    assert outcome("again")["last"] == Path("elsewhere/cutout-seed1/last/net.params").read_bytes()
