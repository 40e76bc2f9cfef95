"""Real BytePS clusters of two workers."""

import json
import re
import signal
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from support import (
    BIN,
    GPUS,
    RANK,
    ROOT,
    TINY,
    TRAIN,
    WORKERS_DEVICE,
    execute,
    finish,
    launcher,
    log_of,
    marked,
    needs_same_bits,
    outcome,
    records,
    start,
    wait_for,
    weights,
    worker,
)
from workers.problem import make_net, make_task

from resattn.launch.environment import prepare
from resattn.library import Cluster, EngineError, Settings, fit, open_cluster, parse_flags

TWO = launcher("-n", 2, "--servers", 1)  # which GPUs on one host would do without
SHORT = "--epochs 3 --warmup-epochs 0 --tensorboard 0".split()


def fit_alone(*flags, **net):
    cluster = Cluster(mx.cpu())
    return fit(make_task(make_net(**net), cluster), parse_flags(Settings, [*SHORT, *flags]), cluster)


def test_the_cluster_gathers_sums_and_listens_on_loopback_alone():
    output = execute(*launcher("-n", 2, "--servers", 2), *worker("primitives"))
    assert output.count("checked; 5 processes listen on {'127.0.0.1'}") == 2 == len(output.splitlines())


@needs_same_bits
def test_the_weights_equal_the_stock_trainers_and_two_jobs_share_a_machine():
    for job in [start(*TWO, *worker("trainers"), kind) for kind in ("stock", "ours")]:
        finish(job)
    first, *others = (np.load(f"{kind}{rank}.npy") for kind in ("stock", "ours") for rank in (0, 1))
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("flags", "env"), [("--clip-norm 0.5 --accumulate 2", {}), ("--batch-norm sync --ema 0.5", {"NORM": "1"})]
)
def test_two_workers_match_one_process_on_the_joined_batch(flags, env):
    output = execute(*TWO, *worker("fit_problem"), *SHORT, *flags.split(), "--save-dir", "two", **env)
    fit_alone(*flags.split(), "--save-dir", "one", norm=bool(env))
    assert "Num GPU: 2\nThe 2019 script's equivalent is --lr 0.2 --wd 5e-05\n" in output
    for name, values in weights("one/last").items():
        np.testing.assert_allclose(weights("two/last")[name], values, atol=1e-5)
    for ours, solo in zip(records("two"), records("one"), strict=True):
        for key in (key for key in solo if key.startswith(("train_", "val_"))):
            np.testing.assert_allclose(ours[key], solo[key], atol=1e-5, err_msg=key)


def test_a_plain_process_opens_a_cluster_twice_with_the_same_draws():
    def draw():
        prepare()
        with open_cluster(Settings(seed=3)) as cluster:
            return cluster.sum("same name", mx.nd.random.normal(shape=4, ctx=cluster.device)).asnumpy().tolist()

    assert draw() == draw()


def test_a_cpu_has_no_cuda_graphs():
    with pytest.raises(EngineError, match="--cuda-graphs needs a GPU"), open_cluster(Settings(cuda_graphs=True)):
        pass


def test_dropout_resumes_exactly():
    fit_alone("--save-dir", "whole", "--save-steps", "4", dropout=True)
    fit_alone("--save-dir", "branch", "--resume", "whole/checkpoints/epoch-0001.33333333", dropout=True)
    assert outcome("branch") == outcome("whole")


@pytest.mark.parametrize("compression", ["fp16", "onebit", "topk --topk-share 0.1"])
def test_compressed_gradients_are_what_the_method_defines(compression):
    output = execute(*TWO, *worker("compressing"), "--compression", *compression.split(), BYTEPS_MIN_COMPRESS_BYTES="0")
    assert output.count("checked") == 2 and not Path("lr.s").exists()


@needs_same_bits
def test_a_job_outlives_faults_and_resumes_on_any_number_of_workers(shapes, train, cli):
    """The short fault drill: each role is killed in turn, and then the job is asked to stop."""
    flags = ["--data", shapes, "--epochs", 14, "--mix-up", "--ema", 0.9, "--save-steps", 5, "--keep-last", 1]
    execute(*TWO, *TRAIN, *TINY, *flags, "--save-dir", "whole")
    job = start(*launcher("-n", 2, "--servers", 1, "--max-restarts", 3), *TRAIN, *TINY, *flags)
    saved = []
    for attempt, role in enumerate(["worker", "server", "scheduler", None]):
        wait_for(lambda: marked(RESATTN_RESTART=str(attempt), DMLC_ROLE="worker"))  # noqa: B023
        saved = list(Path().glob("runs/*/checkpoints/epoch*"))
        wait_for(lambda: set(Path().glob("runs/*/checkpoints/epoch*")) - set(saved))  # noqa: B023
        marked(DMLC_ROLE=role)[-1].kill() if role else job.send_signal(signal.SIGTERM)
    output = finish(job, 75)
    assert output.count("was killed by SIGKILL") == 3 and "Stopped and saved" in output and not marked()
    (run,) = Path("runs").iterdir()

    train("alone", *flags, "--resume", run / "last", "-b", 16)
    assert [(r["epoch"], r["lr"]) for r in records("alone")] == [(r["epoch"], r["lr"]) for r in records("whole")]
    cli("train", "--config", run / "config.yaml", "--device", "cpu", "--save-dir", "kept", "--resume", run / "last")
    assert [(r["step"], r["lr"]) for r in records("kept")] == [(r["step"], r["lr"]) for r in records("whole")]
    assert "Batch size: 16 Num GPU: 1" in log_of("kept")

    # Rank 1 runs elsewhere, and so cannot see the run's folder or its options.
    Path("elsewhere").mkdir()
    apart = ["sh", "-c", f'[ {RANK} = 0 ] || cd elsewhere; exec "$@"', "-"]
    execute(*TWO, *apart, *TRAIN, "--resume", run)
    assert outcome(run) == outcome("whole") and not list(Path("elsewhere").iterdir())

    shared = json.loads(execute(*TWO, BIN / "resattn", "evaluate", "whole/last", "--json"))
    assert (shared["accuracy"], shared["loss"]) == (
        records("whole")[-1]["val_accuracy"],
        records("whole")[-1]["val_loss"],
    )


def test_workers_that_differ_are_refused(shapes):
    differing = ["sh", "-c", f'exec "$@" --seed {RANK}', "-"]
    assert "rank 1 differs from rank 0 in seed" in execute(*TWO, *differing, *TRAIN, *TINY, "--data", shapes, status=2)


@needs_same_bits
def test_one_worker_under_bpslaunch_equals_plain_python(shapes, train):
    output = execute(
        BIN / "bpslaunch",
        "python",
        ROOT / "train_cifar.py",
        *TINY,
        "--data",
        shapes,
        "--mix-up",
        1,
        "--save-dir",
        "bps",
        CUDA_VISIBLE_DEVICES="".join(GPUS[:1]),
    )
    train("plain", "--mix-up", 1, "--device", WORKERS_DEVICE)
    assert outcome("bps") == outcome("plain")
    assert re.fullmatch(re.escape(log_of("bps")) + r"Log: \S+\n", output)


@pytest.mark.learns
@pytest.mark.parametrize("prefix", [[], TWO], ids=["alone", "on two workers"])
def test_the_optical_flow_example_beats_no_motion(prefix):
    output = execute(*prefix, sys.executable, ROOT / "examples/optical_flow.py", "--save-dir", "r")
    best = min(records("r"), key=lambda record: record["val_epe"])
    assert best["val_epe"] < best["val_no_motion_epe"] / 2
    assert (
        f"Min epe: {best['val_epe']:.6f}" in output
        and Path("r/best").resolve().name == f"epoch-{best['epoch'] + 1:04d}"
    )
