"""The cache of frozen features, when its file is damaged or its disk is full."""

import resource
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from resattn.training.probes.feature_cache import FeatureCache

ROWS = {bytes([number] * 16): np.full(200, number, np.float32) for number in range(40)}


def test_any_damage_costs_only_rows_which_are_then_kept_again():
    path = Path("features.db")
    FeatureCache(path).write(ROWS)
    whole = path.read_bytes()
    overwritten = [whole[:at] + b"\xee" * 40 + whole[at + 40 :] for at in [*range(0, len(whole), 512), 4000, 4040]]
    for damaged in b"no database", whole[: len(whole) // 2], *overwritten:
        path.write_bytes(damaged)
        for _ in range(2):  # some damage shows only when a row is written
            found = (cache := FeatureCache(path)).read(list(ROWS))
            np.testing.assert_equal(found, {key: ROWS[key] for key in found})
            cache.write({key: row for key, row in ROWS.items() if key not in found})
        np.testing.assert_equal(FeatureCache(path).read(list(ROWS)), ROWS)


def test_what_a_full_disk_does_not_take_stays_in_memory():
    cache, limits = FeatureCache(Path("features.db")), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (24_000, limits[1]))
    try:
        for key, row in ROWS.items():
            cache.write({key: row})
        found = cache.read(list(ROWS))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    np.testing.assert_equal(found, ROWS)
    assert 0 < len(FeatureCache(Path("features.db")).read(list(ROWS))) < len(ROWS)


def test_a_cache_that_another_process_has_locked_is_kept(monkeypatch):
    monkeypatch.setattr("resattn.training.probes.feature_cache._SECONDS_TO_WAIT", 0)
    path = Path("features.db")
    FeatureCache(path).write(ROWS)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert FeatureCache(path).read(list(ROWS)) == {}
        FeatureCache(path).write(ROWS)
    np.testing.assert_equal(FeatureCache(path).read(list(ROWS)), ROWS)


def test_a_folder_that_cannot_be_made_is_no_error():
    Path("file").touch()
    cache = FeatureCache(Path("file/features.db"))
    assert cache.read(list(ROWS)) == {}
    cache.write(ROWS)
    np.testing.assert_equal(cache.read(list(ROWS)), ROWS)


def test_beyond_its_limit_the_oldest_rows_make_room():
    path, rows = Path("maps.db"), {bytes([number]): np.full(5000, number, np.float16) for number in range(100)}
    for key, row in rows.items():
        FeatureCache(path, np.float16, 200_000).write({key: row})
    found = FeatureCache(path, np.float16).read(list(rows))
    np.testing.assert_equal(found, dict(list(rows.items())[-len(found) :]))
    assert len(found) > 10 and path.stat().st_size < 230_000
