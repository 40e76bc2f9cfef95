"""Each part from a user's file, beginning with the manual's examples."""

import json
import re
import shlex
import shutil
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from support import ROOT, TINY, TRAIN, execute, launcher, log_of, needs_same_bits, outcome, records, rewind, weights

import resattn
from resattn.base.errors import EngineError
from resattn.base.user_code.part import Part
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.curves.history import read_history
from resattn.inference.explain.attention_maps import attention_maps
from resattn.library import Cluster, make_loader, open_records
from resattn.net.architecture import Architecture
from resattn.net.compile import compile_net
from resattn.net.graph.further_outputs import WithLossOutputs
from resattn.optim.updater import Updater
from resattn.training.build import build_augmentation
from resattn.training.own_loss import OwnLoss

MANUAL = (ROOT / "docs/customising.md").read_text()
COMMANDS = re.findall(r"^resattn train --config digits (.*)", MANUAL, re.M)
# It records what MLflow would be sent.
TRACKER = """
from types import SimpleNamespace as Box
def note(*words): print(*words, file=open("sent.txt", "a"))
def start_run(run_id=None, run_name=None):
    note("start", run_id, run_name)
    return Box(info=Box(run_id=run_id or "first"))
def log_metrics(metrics, step=None): note(step, metrics["val_loss"])
def end_run(): note("end")
"""
MORE = """
from resattn.library import Callback

class Stop(Callback):
    def __init__(self, step=0, reports=0):
        self.step, self.reports, self.seen = step, reports, 0
    def on_step(self, progress):
        self.should_stop = progress.step == self.step
    def on_report(self, report):
        self.seen += 1
        report.values["seen"] = self.seen
        self.should_stop = self.seen == self.reports
    def state_dict(self): return {"seen": self.seen}
    def load_state_dict(self, state): self.seen = state["seen"]

class Counting(mx.optimizer.SGD):
    calls = 0
    def update_multi_precision(self, index, weight, grad, state):
        self.calls += 1
        self.rescale_grad = 1 / (1 + self.calls % 5)
        super().update_multi_precision(index, weight, grad, state)

def noisy(logits, targets, *, masks):
    return sparse_masks(logits + mx.nd.random.normal(shape=logits.shape, ctx=logits.context), targets, masks=masks)

def sometimes(images):
    if fn.random.coin_flip():
        images = cutout(images, 4)
    return images
"""
EVERYTHING = [
    *"--augment mine.py:sometimes --loss mine.py:noisy --schedule mine.py:inverse_sqrt --warmup-epochs 5".split(),
    *"--callback mine.py:Stop --log-masks --save-steps 1".split(),
]


@pytest.fixture(autouse=True)
def files():
    for name in "mine.py", "tracking.py":
        Path(name).write_text("\n".join(re.findall(rf"```python\n# {name}\n(.*?)```", MANUAL, re.S)))
    Path("mine.py").write_text(Path("mine.py").read_text() + MORE)
    Path("mlflow.py").write_text(TRACKER)


@pytest.fixture
def example(cli, shapes):
    """Run the manual's command that has this word, on a smaller net."""

    def run(word, *flags, keywords=True):
        (command,) = (each for each in COMMANDS if word in each)
        command = command if keywords else re.sub(r"--\w+-kwargs \S+", "", command)
        net = [] if "--model" in command else TINY[:4]
        small = [*net, "--data", shapes, *"-b 32 -j 1 --epochs 2 --tensorboard 0 --save-dir r".split()]
        return cli("train", "--config", "digits", *shlex.split(command), *small, *flags).out

    return run


@pytest.mark.parametrize("word", ["mine.py:loss", "mine.py:cutout", "mine.py:lamb"])
def test_a_part_and_its_keyword_argument_change_what_is_learnt(example, word):
    example(word, "--epochs", 1)
    example(word, "--epochs", 1, "--save-dir", "default", keywords=False)
    assert outcome("r")["last"] != outcome("default")["last"]


def test_the_schedule_sets_the_learning_rate(example):
    example("inverse_sqrt")
    assert [record["lr"] for record in records("r")] == pytest.approx([0.1 * 3 / 40, 0.1 * 6 / 40])
    first = log_of("r").splitlines()[0]
    assert "schedule_kwargs=warmup=40" in first and "momentum" not in first


def test_cutout_paints_one_square_of_the_training_images(shapes):
    dataset = open_records(shapes)
    loader = make_loader(dataset, 32, Cluster(mx.cpu()))
    config = Config(shift=0, mirror=False, augment="mine.py:cutout", augment_kwargs={"size": 4})
    images, _ = next(loader.training(dataset.split("train"), build_augmentation(config), epoch=0))
    pixels = images.asnumpy().transpose(0, 2, 3, 1) * config.std + config.mean
    grey = (np.abs(pixels - 128) < 0.01).all(axis=3)
    heights, widths = grey.any(axis=2).sum(axis=1), grey.any(axis=1).sum(axis=1)
    assert np.array_equal(grey.sum(axis=(1, 2)), heights * widths) and min(*heights, *widths) >= 2
    assert max(*heights, *widths) == 4 and len({each.tobytes() for each in grey}) > 16


def test_an_augmentation_that_casts_back_to_uint8_keeps_every_pixel(shapes):
    Path("f.py").write_text(
        "from nvidia.dali import fn, types\ndef augment(x): return fn.cast(x * 1.0, dtype=types.UINT8)"
    )
    dataset = open_records(shapes)
    loader = make_loader(dataset, 32, Cluster(mx.cpu()))
    configs = (Config(shift=0, mirror=False, augment=name) for name in ("", "f.py"))
    plain, cast = (next(loader.training(dataset.split("train"), build_augmentation(each), 0))[0] for each in configs)
    np.testing.assert_array_equal(cast.asnumpy(), plain.asnumpy())


@pytest.mark.parametrize("fused", [False, True])
def test_the_loss_gets_every_modules_mask_with_its_gradient(fused, random):
    net = Architecture("attention_mini", 3, options={"width": 0.1}).build((16, 16), mx.cpu())
    images, seen = mx.nd.array(random.normal(size=(8, 3, 16, 16))), []
    hooks = [net.features[at].branch.mask.register_forward_hook(lambda _, __, y: seen.append(y)) for at in (10, 15)]

    def masks_and_gradient(masks_of):
        with mx.autograd.record():
            masks = masks_of(images)
            penalty = sum(mask.square().sum() for mask in masks)
        penalty.backward()
        return [each.asnumpy() for each in (*masks, net.features[0].weight.grad())]

    expected = masks_and_gradient(lambda x: (net(x), seen)[1])
    for hook in hooks:
        hook.detach()
    network = compile_net(WithLossOutputs(net, (16, 16), masks=True), fused)
    for ours, plain in zip(masks_and_gradient(lambda x: network(x)[1:]), expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-3 * np.abs(plain).max())


def test_masks_that_the_loss_ignores_and_logging_them_change_no_weight(train):
    Path("f.py").write_text("def loss(x, targets, *, masks): return -(targets * x.log_softmax()).sum(axis=1)")
    for name, flags in ("plain", []), ("tapped", ["--loss", "f.py", "--log-masks"]):
        train(name, "--steps", 2, "--epochs", 200, "--lr", 1e-3, *flags)
    for name, expected in weights("plain/last").items():
        np.testing.assert_allclose(weights("tapped/last")[name], expected, atol=1e-5)


def test_a_loss_without_the_star_learns_the_same(train):
    Path("f.py").write_text(Path("mine.py").read_text().replace("*, masks, weight", "masks=None, weight"))
    for name in "mine", "f":
        train(name, "-b", 96, "--epochs", 1, "--loss", f"{name}.py:sparse_masks")
    assert outcome("f") == outcome("mine")


@pytest.mark.parametrize(
    ("parameters", "further", "kwargs", "expected"),
    [
        ("masks", 0, {}, 5),
        ("weight=1, masks=None, /", 0, {}, 5),
        ("weight=1, masks=None", 0, {"weight": 2}, 5),
        ("*masks", 0, {}, 5),
        ("auxiliary, masks=None", 1, {}, 5),
        ("masks=None", 1, {}, 3),
        ("masks=None", 0, {"masks": [7]}, 7),
    ],
)
def test_masks_reach_their_parameter_unless_something_else_fills_it(parameters, further, kwargs, expected):
    Path("f.py").write_text(f"def f(z, t, {parameters}): return z + masks[0]")
    loss, one = OwnLoss(Part("loss", Path("f.py"), "f", kwargs)), mx.nd.ones(1)
    masks = [(5 * one,)] if loss.takes_masks(1 + further) else []
    assert loss((0 * one, *[3 * one] * further, *masks), one).asscalar() == expected


STATEFUL = """
import mxnet as mx, numpy as np
class optimizer(mx.optimizer.Optimizer):
    def __init__(self, rate=0.5):
        super().__init__(learning_rate=rate)
        self.m, self.steps, self.betas, self.norms = {{}}, 0, [0.9, 0.99], np.zeros(1)
    def create_state(self, i, w):
        {}
    def update(self, i, w, g, state):
        self.steps += 1
        {}
"""


def update_three_times(create_state, update):
    Path("f.py").write_text(STATEFUL.format(create_state, update))
    net = mx.gluon.nn.Dense(1, in_units=1, use_bias=False)
    net.initialize()
    updater = Updater(net, Config(optimizer="f.py"), Cluster(mx.cpu()))
    for _ in range(3):
        updater.apply(0.1)
    return updater.shared_state()


@pytest.mark.parametrize(
    ("create_state", "update", "attribute"),
    [
        ("pass", "self.m[i] = 0.9 * self.m.get(i, 0) + g", "m"),
        ("self.m[i] = w.copy()", "pass", "m"),
        ("pass", "self.m[i] = self.m.get(i, 0) + 1", "m"),
        ("pass", "self.norms += 1", "norms"),
        ("pass", "if self.steps == 3: self.slow = w.copy()", "slow"),
    ],
)
def test_an_optimizers_state_that_checkpoints_would_lack_is_refused(create_state, update, attribute):
    with pytest.raises(EngineError, match=f"f.py: optimizer keeps state in its attribute {attribute}, .*create_state"):
        update_three_times(create_state, update)


def test_an_optimizer_may_keep_constants_numbers_and_the_arrays_of_create_state():
    state = update_three_times("return self.m.setdefault(i, w * 0)", "self.m[i] += 2")
    assert (state["optimizer/steps"], state["moment1/weight"].item()) == (3, 6)


@pytest.mark.parametrize("part", ["augment", "callback"])
def test_a_flag_replaces_a_configs_part_and_two_flags_are_refused(refusal, part):
    Path("c.yaml").write_text(f"{part}: a.py")
    assert getattr(parse_flags(Config, ["-c", "c.yaml", f"--{part}", "b.py"]), part) == "b.py"
    assert "twice, as a.py and b.py; name one function" in refusal("train", f"--{part}", "a.py", f"--{part}", "b.py")


@pytest.mark.parametrize("key", ["weight", "epsilon"])
def test_an_unindented_keyword_argument_is_refused(refusal, key):
    Path("c.yaml").write_text(f"loss: mine.py\nloss_kwargs:\n{key}: 0.5")
    assert f"c.yaml: loss_kwargs is empty; indent {key}" in refusal("train", "-c", "c.yaml")


def test_a_returned_value_is_logged_summarised_and_compared(train, cli, refusal):
    Path("f.py").write_text("def callback(report): return {'PPL': [5, 9, 7][report.epoch]}")
    train("r", "-b", 96, "--epochs", 3, "--callback", "f.py")
    assert [record["PPL"] for record in records("r")] == [5, 9, 7]
    table = " ".join(cli("curves", "r", "--metric", "PPL", "-o", "c.svg").out.split())
    assert table.startswith("run epochs lowest PPL highest PPL final PPL r 3 5.0000 9.0000 7.0000")
    assert json.loads(cli("compare", "r", "--metric", "PPL", "--json", "-o", "d.svg").out)["groups"][0]["values"] == [7]
    assert "whether more or less ppl is better" in refusal("compare", "r", "--metric", "ppl", "--best")


def test_the_logged_masks_are_those_that_are_drawn_and_have_curves(example, cli, shapes):
    example("sparse_masks")
    model, logged = resattn.load("r/last"), records("r")[-1]
    images = mx.nd.concat(*model.batches(path.read_bytes() for path in shapes.parent.glob("images/test/*/*")), dim=0)
    net, masks = model.build(), []
    for at in 10, 15:
        net.features[at].branch.mask.register_forward_hook(lambda _, __, mask: masks.append(mask.asnumpy()))
    net(images)
    for stage, (mask, drawn) in enumerate(zip(masks, attention_maps(model, images), strict=True), 1):
        found = logged[f"val_mask{stage}_mean"], drawn.mask.mean(), logged[f"val_mask{stage}_std"]
        assert found == pytest.approx((mask.mean(), mask.mean(), mask.std(axis=(1, 2, 3)).mean()), abs=1e-4)
    (log,) = Path("logs").iterdir()
    assert read_history(log).points[-1]["val_mask2_std"] == pytest.approx(logged["val_mask2_std"], abs=1e-6)
    cli("curves", "r", "-o", "c.svg")
    assert "mask2_std" in Path("c.svg").read_text()


def test_an_auxiliary_head_learns_and_the_model_needs_no_file(example, cli):
    example("TwoHeads", "--save-period", 1, "--wd", 0)
    before, after = weights("r/checkpoints/epoch-0001"), weights("r/last")
    assert after["auxiliary.weight"].shape == (3, 16 * 14 * 14)
    assert not np.array_equal(before["auxiliary.weight"], after["auxiliary.weight"])
    Path("mine.py").unlink()
    shutil.rmtree("r/code")
    assert json.loads(cli("evaluate", "r/last", "--json").out)["loss"] == pytest.approx(
        records("r")[-1]["val_loss"], rel=1e-4
    )


def test_a_function_adds_a_logged_value(example):
    printed, last = example("log_gap"), records("r")[-1]
    assert last["gap"] == last["val_loss"] - last["train_loss"] and f"gap: {last['gap']:.6f}" in printed


def test_a_resumed_run_goes_on_in_the_same_run_of_the_tracker(example):
    for epochs in 1, 2:
        example("MLflow", "--epochs", epochs, "--resume")
    one, two = (f"{record['step']} {record['val_loss']}" for record in records("r"))
    assert Path("sent.txt").read_text().splitlines() == ["start None r", one, "end", "start first r", two, "end"]


@pytest.mark.parametrize(
    ("flags", "last"),
    [("reports=2", 6), ("step=3", 5), ("reports=1 --log-steps 2", 4)],
    ids=["validated", "step", "log"],
)
def test_a_callback_finishes_the_run_until_it_is_dropped(train, cli, flags, last):
    train("r", "-b", 32, "--epochs", 3, "--callback", "mine.py:Stop", "--callback-kwargs", *flags.split())
    cli("train", "--resume", "r")
    final = records("r")[-1]
    assert (final["step"], final["final"], "val_loss" in final) == (last, True, True)
    assert "as the callback asked\nFinish training" in log_of("r")
    cli("train", "--resume", "r", "--callback", "none")
    assert records("r")[-1]["step"] == 9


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
def test_a_fault_is_one_line(refusal, shapes, flags, source, message):
    Path("f.py").write_text(source)
    assert message in refusal("train", *TINY, "--data", shapes, "-b", 96, *flags.split())


def test_the_export_names_the_parts_that_its_trainer_lacks(refusal):
    parts = "augment: mine.py:cutout\noptimizer: mine.py:lamb\nschedule: mine.py\ncallback: mine.py\nloss: mine.py\n"
    Path("c.yaml").write_text(f"{parts}log_masks: 1\nloss_kwargs: {{epsilon: 2}}")
    line = refusal("export", "c.yaml", "--format", "torch", "-o", "twin")
    for flag in (
        *(f"--{part}".replace(": ", " ") for part in parts.splitlines()),
        "--log-masks 1",
        "--loss-kwargs epsilon=2",
    ):
        assert flag in line


@pytest.mark.slow
def test_the_manuals_grid_is_compared_moved_and_retrained(cli, shapes):
    Path("ideas.yaml").write_text(re.search(r"```yaml\n(# ideas.yaml.*?)```", MANUAL, re.S)[1])
    cli("tune", "--grid", "ideas.yaml", *TINY[:4], "--data", shapes, "--epochs", 1, "--seed", 1, "--tensorboard", 0)
    groups = json.loads(cli("compare", "runs/ideas", "--json").out)["groups"]
    assert [group["name"] for group in groups] == ["baseline", "cutout", "sparse-0.1", "sparse-1", "lamb"]
    Path("runs/ideas").rename("elsewhere")
    Path("mine.py").unlink()
    cli("train", "--config", "elsewhere/cutout-seed1/config.yaml", "--save-dir", "again")
    assert outcome("again")["last"] == Path("elsewhere/cutout-seed1/last/net.params").read_bytes()
