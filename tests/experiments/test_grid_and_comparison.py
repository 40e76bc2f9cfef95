"""Grids of runs, and `resattn compare`."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from scipy import stats
from support import BIN, ROOT, TINY, finish, outcome, records, start, wait_for

import resattn
from resattn.base.errors import EngineError
from resattn.experiments.grid import plan
from resattn.experiments.grid_file import read_grid
from resattn.net.architecture import Architecture
from resattn.net.graph.cost import cost_of
from resattn.tools.__main__ import run

SHARED = "model: attention_mini\nwidth: 0.1\nbatch_size: 8\nlr: 0.02\ntensorboard: 0\ndevice: cpu\nvalidate_on: test\n"


@pytest.fixture
def grid(shapes):
    def write(text):
        Path("g.yaml").write_text(f"data: {shapes}\n{SHARED}{text}")
        return "g.yaml"

    return write


@pytest.fixture(scope="module")
def runs(tmp_path_factory, shapes):
    folder = tmp_path_factory.mktemp("compared")
    for name, flags in ("slow", ["--lr", "0.001", "--masks", "0"]), ("base", []):
        for seed in "12":
            places = ["--data", shapes, "--save-dir", folder / f"{name}-seed{seed}", "--log-dir", folder / seed]
            assert run("train", [*TINY, "-b", "32", "--seed", seed, *flags, *map(str, places)]) == 0
    return folder


def test_runs_that_differ_only_by_seed_are_grouped(cli, runs):
    result = json.loads(cli("compare", runs / "base-seed2", runs, "--metric", "Loss", "--json", "-o", "c.svg").out)
    base, slow = result["groups"]
    assert (base["name"], base["seeds"], base["options"]) == ("base", [1, 2], {"lr": 0.02, "masks": True})
    assert (slow["name"], slow["seeds"], slow["options"]) == ("slow", [1, 2], {"lr": 0.001, "masks": False})
    losses = [records(runs / f"slow-seed{seed}")[-1]["val_loss"] for seed in (1, 2)]
    assert slow["values"] == losses and slow["difference"] == pytest.approx(np.mean(losses) - base["mean"])
    assert slow["interval"] == pytest.approx(tuple(stats.ttest_1samp(losses, 0).confidence_interval()))
    cost = cost_of(Architecture("attention_mini", 3, options={"width": 0.1}).construct(), (16, 16))
    assert (base["parameters"], base["multiply_adds"]) == (cost.parameters, cost.macs * 2 * 96)
    assert "training loss" in Path("c.svg").read_text()


def test_copies_and_unfinished_runs_do_not_count(cli, refusal, runs):
    for name in "copy", "cut":
        shutil.copytree(runs / "base-seed1", name, symlinks=True)
    Path("cut/metrics.jsonl").write_text(json.dumps(records("cut")[0]) + "\n")
    printed = cli("compare", runs / "base-seed1", runs / "slow-seed1", "copy", "cut", "--best", "-o", "c.svg")
    assert "cut is left out: it has not finished" in printed.err and "copy is left out: it repeats" in printed.err
    best = max(record["val_accuracy"] for record in records("copy"))
    assert printed.out.splitlines()[1].split()[:3] == ["base", "1", f"{best:.4f}"]
    assert printed.out.splitlines()[2].endswith("lr=0.001 masks=0")
    assert "no run has finished" in refusal("compare", "cut")


def test_a_misspelt_metric_gets_a_suggestion(refusal, runs):
    line = refusal("compare", runs / "base-seed1", "--metric", "acuracy")
    assert "did not validate acuracy; did you mean accuracy" in line


def test_a_missing_folder_is_named(refusal):
    assert "nowhere: no such folder" in refusal("compare", "nowhere")


@pytest.mark.slow
def test_a_stages_response_is_the_mean_magnitude_after_its_last_module(cli, train, shapes):
    train("r", "--model", "attention_small", "--num-layers", 92, "--width", 0.125, "--combine", "naive", "-b", 48)
    model, seen = resattn.load("r/last"), []
    net = model.build()
    for at in 3, 7, 11:  # the stem, and in each stage a unit, two modules and a unit
        net.features[at].register_forward_hook(lambda _, __, output: seen.append(np.abs(output.asnumpy()).mean()))
    net(mx.nd.concat(*model.batches(path.read_bytes() for path in shapes.parent.glob("images/test/*/*")), dim=0))
    (group,) = json.loads(cli("compare", "r", "--responses", "--json").out)["groups"]
    assert group["responses"] == [pytest.approx(seen, rel=1e-4)]


def test_equal_cost_scales_the_length_and_its_phases(grid):
    text = "epochs: 20\nwarmup_epochs: 4\nSeeds: 5, 6\nequal-cost: yes\nvariants:\n  a:\n  b: {width: 0.5}\n  c: {batch_size: 16}"
    cells = plan(read_grid(grid(text)), Path("g"))
    assert [cell.folder.name for cell in cells] == [f"{name}-seed{seed}" for seed in (5, 6) for name in "abc"]
    narrow, wide = (
        cost_of(Architecture("attention_mini", 3, options={"width": width}).construct(), (16, 16))
        for width in (0.1, 0.5)
    )
    steps = round(240 * narrow.macs / wide.macs)
    assert [(cell.config.seed, cell.config.steps) for cell in cells[3:]] == [(6, 240), (6, steps), (6, 120)]
    assert [cell.config.warmup_epochs for cell in cells[3:]] == pytest.approx([4, 4 * steps / 240, 4])


def test_flags_win_over_the_shared_options_and_variants_over_both(grid):
    file = read_grid(grid("seeds: [1, 2]\nvariants: {a: {}, b: {lr: 0.3, mean: [1, 2, 3]}}"))
    cells = plan(file.overridden(None, {"lr": 0.2, "seed": 7}), Path("g"))
    assert [(cell.config.seed, cell.config.lr) for cell in cells] == [(7, 0.2), (7, 0.3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: [1]", "it needs `variants:`"),
        ("variants:\n  a: {}\n  a: {masks: 0}", "line 11: a is set twice"),
        ("variants: {a: {}, A: {masks: 0}}", "two variants are called a"),
        ("variants: {../a: {}}", "its name becomes a folder's"),
        ("variants: {a: {mask: 0}}", "the variant 'a': mask is no option; did you mean masks?"),
        ("variants: {a: {lr: [0.1, 0.2]}}", "takes one value"),
        ("variants: {a: {seed: 1}}", "no seed of its own"),
        ("variants: {a: {save_dir: x}}", "the runs live in --study"),
        ("variants: {a: {}, b: {unit: resnext}}", "the variant 'b': --unit has no effect"),
        ("variants: {a: {}, b: {lr: 0.02}}", "the variants 'a' and 'b' are the same"),
        ("seeds: [1, 1]\nvariants: {a: {}}", "the seed 1 stands twice"),
        ("seeds: 3\nvariants: {a: {}}", "seeds is '3', and takes the seeds themselves"),
        ("seeds: 1-3\nvariants: {a: {}}", "seeds is '1-3', and takes the seeds themselves"),
        ("seed: [1, 2]\nvariants: {a: {}}", "did you mean seeds?"),
        ("variants:\n  - a: {}", "drop the dashes"),
        ("variants: {a: {masks:0}}", "put a space after the colon"),
    ],
)
def test_a_faulty_grid_is_refused_before_any_run(grid, text, message):
    with pytest.raises(EngineError) as refused:
        plan(read_grid(grid(text)), Path("g"))
    assert str(refused.value).startswith("g.yaml: ") and message in str(refused.value)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "resattn/configs/grids").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_grids_are_found_by_name_and_valid(path, shapes):
    file = read_grid(path.stem).overridden(None, {"data": str(shapes)})
    assert len(plan(replace(file, equal_cost=False), Path("g"))) == 3 * len(file.variants)


def test_a_grid_gives_the_runs_that_train_gives_and_repeats_none(cli, refusal, grid, runs):
    file = grid("epochs: 2\nwarmup_epochs: 0\nseeds: [2]\nvariants: {base: {batch_size: 32}}")
    first = cli("tune", "--grid", file).out
    assert outcome("runs/g/base-seed2") == outcome(runs / "base-seed2")
    assert "log_dir" not in Path("runs/g/base-seed2/config.yaml").read_text()
    Path("runs/g/base-seed2/console.txt").unlink()
    assert cli("tune", "--grid", file).out == first and not Path("runs/g/base-seed2/console.txt").exists()
    assert "base-seed2: --lr was 0.02 and is 0.5" in refusal("tune", "--grid", file, "--lr", 0.5)
    assert "is 0.5, --width was 0.1 and is 0.2;" in refusal("tune", "--grid", file, "--lr", 0.5, "--width", 0.2)
    other = ROOT / "tests/stored/format-1/shapes"
    assert "the data (--data) has changed" in refusal("tune", "--grid", file, "--data", other)


@pytest.mark.slow
def test_a_stopped_grid_resumes_in_mid_run_and_outlives_a_failure(cli, grid):
    file = grid("epochs: 40\nwarmup_epochs: 0\nvariants: {long: {}, broken: {batch_size: 500}, short: {epochs: 1}}")
    process = start(BIN / "resattn", "tune", "--grid", file)
    wait_for(Path("runs/g/long-seed0/last").exists)
    process.send_signal(signal.SIGTERM)
    finish(process, 128 + signal.SIGINT)
    printed = cli("tune", "--grid", file, status=2)
    assert "broken-seed0: failed: resattn: --batch-size 500" in printed.out and "1 of 3 runs failed" in printed.err
    assert "Resuming from" in Path("runs/g/long-seed0/console.txt").read_text()
    assert [len(records(f"runs/g/{name}-seed0")) for name in ("long", "short")] == [40, 1]
