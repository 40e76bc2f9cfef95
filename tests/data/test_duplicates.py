"""Perceptual hashes, their cache, and the search for copies."""

import numpy as np
from support import encoded, photo, random_hashes, write_records

from resattn.data import duplicates
from resattn.data.dataset import open_dataset
from resattn.data.duplicates import group_copies, has_copy, perceptual_hash
from resattn.data.hashing import hashes_of


def test_a_hash_never_changes_since_checkpoints_store_it():
    ramp = np.stack(np.broadcast_arrays(np.arange(32) * 8, np.arange(32)[:, None] * 4, 100), axis=2).astype(np.uint8)
    luma = 0.299 * 124 + 0.587 * 62 + 0.114 * 100
    first_wave = np.mean(np.arange(32) * np.cos(np.pi * (np.arange(32) + 0.5) / 32)) * 2**0.5
    expected = [64 * luma, 64 * 0.299 * 8 * first_wave, 64 * 0.587 * 4 * first_wave]
    assert perceptual_hash(encoded(ramp))[[0, 3, 4]].tolist() == np.rint(expected).tolist()


def test_images_that_are_all_much_alike_are_no_copies(random):
    scene = np.asarray(photo(64, 64), float)
    shots = [encoded((scene + random.normal(0, 4, scene.shape)).clip(0, 255).astype(np.uint8)) for _ in range(40)]
    groups = group_copies(np.stack(list(map(perceptual_hash, [*shots, shots[3]]))))
    assert len(set(groups)) == 40 and groups[40] == groups[3]


def test_the_search_of_a_large_set_finds_the_copies(monkeypatch, random):
    monkeypatch.setattr(duplicates, "_MOST_SEARCHED_EXACTLY", 0)
    hashes = random_hashes(random, 3000)
    near = hashes[:300] + random.integers(-20, 21, (300, duplicates.HASH_LENGTH)).astype(np.int16)
    assert has_copy(np.concatenate([near, random_hashes(random, 300)]), hashes).tolist() == [True] * 300 + [False] * 300


def test_hashes_are_cached_until_the_records_change(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("resattn.data.scan._FEWEST_CACHED", 1)
    for seed in 0, 1:
        write_records("x_train.rec", [encoded(photo(seed=seed), "BMP")], [0])
        expected = perceptual_hash(encoded(photo(seed=seed)))
        assert np.array_equal(hashes_of(open_dataset("x").split("train"))[0], expected)
    monkeypatch.setattr("resattn.data.hashing.hash_of_file", None)
    assert np.array_equal(hashes_of(open_dataset("x").split("train"))[0], expected)
