"""What `evaluate` and `report` say of unknown and uncertain images."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TINY, execute, launcher, write_shapes

import resattn
from resattn.inference.evaluation.coverage import COVERAGES, Coverage

pytestmark = pytest.mark.usefixtures("own_feature_cache")


@pytest.mark.learns
def test_evaluate_scores_the_known_classes_and_counts_the_flags_among_the_others(cli, plain_run, new_images):
    model = resattn.load(plain_run())
    shutil.copytree(new_images / "new", "week")
    shutil.copytree(new_images / "stripes", "week/zebra")
    assert "10 images of classes that the model lacks (zebra). It can" in cli("evaluate", "run", "--data", "week").out
    model.set_threshold()
    expected = model.evaluate(new_images / "new")
    resattn.pack("packed", "week", num_thread=1)
    for data in "week", "packed":
        found = json.loads(cli("evaluate", "run", "--data", data, "--json", "--csv", "rows.csv").out)
        assert (found["images"], found["accuracy"]) == (210, expected.values["accuracy"])
        assert found["unknown"] == model.unknown(new_images / "new").sum()
        assert [list(row.values())[:3] for row in found["other_classes"]] == [["zebra", 10, 10]]
        rows = list(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines()))
        assert len(rows) == 220 and {(row["truth"], row["unknown"]) for row in rows[210:]} == {("zebra", "true")}
    assert "of which it flagged 10 as unknown" in cli("report", "run", "--data", "week", "--mistakes", 1).out


def test_evaluate_writes_nothing_into_the_folder_that_it_reads(refusal, plain_run, new_images):
    plain_run()
    shutil.copytree(new_images / "new", "week")
    shutil.copytree(new_images / "stripes", "week/zebra")
    for flags in ["-o", "week/zebra"], ["-o", "week/new"], ["--csv", "week/rows.csv"]:
        assert "would read this as part of --data week" in refusal("evaluate", "run", "--data", "week", *flags)
    assert not list(Path("week").rglob("confusion.png"))


@pytest.mark.learns
def test_workers_train_a_run_that_gets_a_threshold_and_share_its_evaluation(cli, shapes, new_images):
    command = [*launcher("-n", 2), sys.executable, "-m", "resattn.tools"]
    execute(*command, "train", *TINY, "--data", shapes, "--save-dir", "run")
    cli("threshold", "run", "--unknown-fraction", 0.3)  # which falls between two images' scores
    shutil.copytree(shapes.parent / "images/test", "week")
    (Path("week") / "zebra").mkdir()
    shutil.copy(new_images / "stripes/0.png", "week/zebra")  # so that one worker has none
    execute(*command, "evaluate", "run", "--data", "week", "--csv", "two.csv")
    cli("evaluate", "run", "--data", "week", "--csv", "one.csv")
    one, two = (
        [(row["file"], row["prediction"], row["unknown"]) for row in csv.DictReader(text.splitlines())]
        for text in (Path(name).read_text("utf-8-sig") for name in ("one.csv", "two.csv"))
    )
    assert one == two and len(one) == 32 and "true" in [row[2] for row in one]


@pytest.mark.learns
def test_coverage_is_the_score_on_the_surest_images(cli, plain_run, new_images):
    model = resattn.load(plain_run())
    model.set_threshold(0.2)
    write_shapes(Path("hard"), [20, 20, 20], seed=3)
    Path("hard/0").rename("hard/swap"), Path("hard/1").rename("hard/0"), Path("hard/swap").rename("hard/1")
    files = sorted(Path("hard").rglob("*.png"))
    probabilities, flags = model.predict(files), model.unknown(files)
    right = probabilities.argmax(axis=1) == [int(file.parent.name) for file in files]
    coverage, surest_first = Coverage.of(model.evaluate("hard")), right[np.argsort(-probabilities.max(axis=1))]
    assert coverage.curves["least certain"] == pytest.approx([surest_first[: round(60 * c)].mean() for c in COVERAGES])
    assert (coverage.answered, coverage.score.value) == pytest.approx((1 - flags.mean(), right[~flags].mean()))
    cli("report", "run", "--data", "hard", "--mistakes", 1)
    assert f"{1 - flags.mean():.1%} of the images are not flagged" in Path("report.html").read_text()
