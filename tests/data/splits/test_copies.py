"""Perceptual hashes, their cache, and the search for copies."""

import numpy as np
import pytest
import scenes
from PIL import Image, ImageOps
from support import encoded, photo, random_hashes, write_records

from resattn.data.dataset import open_dataset
from resattn.data.splits import copies
from resattn.data.splits.copies import copy_radius, group_copies, has_copy
from resattn.data.splits.hashes import HASH_LENGTH, MIRROR_SIGNS, hashes_of, perceptual_hash


def test_a_hash_never_changes_since_checkpoints_store_it():
    ramp = np.stack(np.broadcast_arrays(np.arange(32) * 8, np.arange(32)[:, None] * 4, 100), axis=2).astype(np.uint8)
    luma = 0.299 * 124 + 0.587 * 62 + 0.114 * 100
    first_wave = np.mean(np.arange(32) * np.cos(np.pi * (np.arange(32) + 0.5) / 32)) * 2**0.5
    expected = [64 * luma, 64 * 0.299 * 8 * first_wave, 64 * 0.587 * 4 * first_wave]
    assert perceptual_hash(encoded(ramp))[[0, 3, 4]].tolist() == np.rint(expected).tolist()


def test_images_that_are_all_much_alike_are_no_copies(random):
    scene = np.asarray(photo(64, 64), float)
    shots = [encoded((scene + random.normal(0, 4, scene.shape)).clip(0, 255).astype(np.uint8)) for _ in range(40)]
    found = np.stack(list(map(perceptual_hash, [*shots, shots[3]])))
    groups = group_copies(found, copy_radius(found))
    assert len(set(groups)) == 40 and groups[40] == groups[3]


@pytest.mark.parametrize("count", [2, 7, 40])
def test_any_number_of_resized_copies_is_found(random, count):
    truth = np.arange(12 * count) // count
    found = scenes.hashes(scenes.scene(n, 96).resize(random.integers(40, 96, 2).tolist()) for n in truth)
    groups = group_copies(found, copy_radius(found, truth % 2))
    assert groups.max() == 11 and not np.ptp(groups.reshape(12, count), axis=1).any()


def test_a_mirror_image_is_a_copy():
    originals = [scenes.scene(n, 64) for n in range(30)]
    found, mirrored = scenes.hashes(originals), scenes.hashes(map(ImageOps.mirror, originals))
    np.testing.assert_allclose(mirrored, found * MIRROR_SIGNS, atol=2)
    assert has_copy(mirrored, found[:20], copy_radius(found[:20])).tolist() == [True] * 20 + [False] * 10


@pytest.mark.parametrize("products", [1, 30])
def test_under_a_fixed_camera_only_equal_hashes_are_copies(random, products):
    labels = np.arange(120) % 2
    assert copy_radius(scenes.hashes(scenes.under_a_fixed_camera(random, products, k) for k in labels), labels) == 0


def test_a_class_that_is_one_steady_view_is_no_single_image(random):
    labels = np.arange(90) % 3
    shots = (np.asarray(scenes.scene(label)) + random.normal(0, 3, (40, 40, 3)) for label in labels)
    assert copy_radius(scenes.hashes(Image.fromarray(x.clip(0, 255).astype("u1")) for x in shots), labels) == 0


def test_the_search_of_a_large_set_finds_the_copies(monkeypatch, random):
    monkeypatch.setattr(copies, "_MOST_SEARCHED_EXACTLY", 0)
    hashes = random_hashes(random, 3000)
    near = hashes[:300] + random.integers(-20, 21, (300, HASH_LENGTH)).astype(np.int16)
    assert (
        has_copy(np.concatenate([near, random_hashes(random, 300)]), hashes, 6).tolist() == [True] * 300 + [False] * 300
    )


def test_hashes_are_cached_until_the_records_change(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("resattn.data.scan._FEWEST_CACHED", 1)
    for seed in 0, 1:
        write_records("x_train.rec", [encoded(photo(seed=seed), "BMP")], [0])
        expected = perceptual_hash(encoded(photo(seed=seed)))
        assert np.array_equal(hashes_of(open_dataset("x").split("train"))[0], expected)
    monkeypatch.setattr("resattn.data.splits.hashes.hash_of_file", None)
    assert np.array_equal(hashes_of(open_dataset("x").split("train"))[0], expected)
