"""`audit`, on a tiny net of our own training in place of a published backbone."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import encoded, photo

import resattn
from resattn.autofit.outliers import outlier_scores
from resattn.data.splits.copies import copy_radius, group_copies
from resattn.data.splits.hashes import perceptual_hash

pytestmark = pytest.mark.usefixtures("own_feature_cache")


@pytest.mark.learns
def test_audit_ranks_wrong_labels_and_finds_copies(cli, shapes, tiny_backbone):
    shutil.copytree(shapes.parent / "images", "set")
    for wrong in "train/0/3", "train/1/4", "test/2/5":
        Path(f"set/{wrong}.png").rename(f"set/{wrong[:-3]}{(int(wrong[-3]) + 1) % 3}/=wrong.png")
    for original, copy in (
        ("train/0/7", "test/0/leak"),
        ("train/1/8", "train/2/conflict"),
        ("train/2/9", "train/2/twin"),
    ):
        Image.open(f"set/{original}.png").save(f"set/{copy}.jpg", quality=100, subsampling=0)
    cli("im2rec", "p", "set", "-j", 1)
    assert " 2  leak: " in cli("audit", "p", "--init-from", tiny_backbone, "--csv", "s.csv").out
    rows = list(csv.DictReader(Path("s.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["file"], row["copy_of"]) for row in rows[:2]] == [
        ("train/2/conflict.jpg", "train/1/8.png"),
        ("train/1/8.png", "train/2/conflict.jpg"),
    ]
    assert {row["file"] for row in rows[2:5]} == {f"{folder}/=wrong.png" for folder in ("train/1", "train/2", "test/0")}
    assert {row["file"] for row in rows if "duplicate" in row["findings"]} == {"train/2/9.png", "train/2/twin.jpg"}
    assert Image.open("audit.png").width > 400


def test_a_resized_copy_is_grouped_with_its_original_alone():
    images = [photo(200, 150, seed) for seed in range(30)]
    files = [*map(encoded, images), encoded(images[4].resize((80, 60)), "JPEG", quality=60)]
    hashes = np.stack(list(map(perceptual_hash, files)))
    copies = group_copies(hashes, copy_radius(hashes))
    assert len(set(copies)) == 30 and copies[30] == copies[4]


def test_only_the_outlier_gets_a_high_score(random):
    features, copies = random.normal(5, 1, (31, 50)), np.array([*range(30), 4])
    features[7] = random.normal(0, 5, 50)
    assert np.flatnonzero(outlier_scores(features, copies) > 9).tolist() == [7]


def test_audit_caches_the_features_of_each_precision_apart(cli, shapes, tiny_backbone):
    for precision in 0, 1:
        cli("audit", shapes, "--init-from", tiny_backbone, "--bfloat16", precision)
    assert len(list(Path("cache/features").iterdir())) == 2  # each precision has features of its own


@pytest.mark.learns
def test_audit_takes_a_run_even_after_it_has_moved_with_its_records(cli, refusal, plain_run, new_images):
    shutil.copytree(new_images / "new", "photos")
    Path("photos/0/1.png").rename("photos/2/wrong.png")
    fitted = resattn.fit("photos", init_from=plain_run(), new_head=True, save_dir="first")
    expected = resattn.audit(fitted.data, init_from="run").suspects
    assert expected[0].file == "2/wrong.png" and resattn.audit(fitted, init_from="run").suspects == expected
    Path("first").rename("moved")
    assert "2/wrong.png" in cli("audit", "moved", "--init-from", "run").out
    assert "audit takes a run or a packed set" in refusal("audit", "photos")
