"""Loose images go through one kept pipeline, and come out as validation sees them."""

import io
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from resattn.data import preprocessor
from resattn.data.dataset import open_dataset
from resattn.data.images import Storage, encode, prepare
from resattn.data.loader import DaliLoader
from resattn.data.packing.pack import pack
from resattn.data.pipeline import EvalTransform
from resattn.data.preprocessor import Preprocessor
from resattn.data.targets.classes import ClassForm

TRANSFORM = EvalTransform((24, 32), (0, 0, 0), (1, 1, 1), photo=True, crop_ratio=0.875)


def plain(level):
    return prepare(np.full((40 + level % 7, 50, 3), level, np.uint8), Storage())


def levels(batch):
    return batch.asnumpy().mean(axis=(1, 2, 3)).tolist()


@pytest.mark.parametrize("resize", [0, 70])
def test_files_give_the_bits_that_validation_gets_from_their_records(tmp_path, resize):
    photo = Image.fromarray(load_sample_images().images[0]).resize((151, 97))
    forms = [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}]
    files = [encode(photo, "JPEG", **form) for form in forms] + [
        encode(photo.convert("L"), "JPEG"),
        encode(photo, "PNG"),
    ]
    for number, content in enumerate(files):
        (tmp_path / "in" / str(number)).mkdir(parents=True)
        (tmp_path / "in" / str(number) / f"a.{Image.open(io.BytesIO(content)).format}").write_bytes(content)
    pack(tmp_path / "set", tmp_path / "in", ClassForm(), resize=resize, report=lambda *_: None)
    ((expected, labels),) = DaliLoader(TRANSFORM, 6, mx.cpu()).validation(open_dataset(tmp_path / "set").split("train"))
    found = Preprocessor(TRANSFORM, 8, mx.cpu())([prepare(files[label], Storage(resize)) for label in labels])
    np.testing.assert_array_equal(found.asnumpy(), expected.asnumpy())


def test_calls_of_any_size_from_many_threads_each_get_their_own_images():
    preprocess, calls = Preprocessor(TRANSFORM, 4, mx.cpu()), [list(range(n, n + 1 + n % 4)) for n in range(40)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda call: levels(preprocess(list(map(plain, call)))), calls)) == calls


def test_one_pipeline_serves_until_a_call_is_interrupted(monkeypatch):
    made, real = [], preprocessor.pipeline_def
    monkeypatch.setattr(preprocessor, "pipeline_def", lambda *args, **options: made.append(1) or real(*args, **options))
    preprocess = Preprocessor(TRANSFORM, 4, mx.cpu())
    assert [levels(preprocess([plain(level)])) for level in (1, 2)] == [[1], [2]] and len(made) == 1

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(preprocessor, "from_dali", interrupt)
        preprocess([plain(3)])
    assert levels(preprocess([plain(4)])) == [4] and len(made) == 2


def test_a_forked_process_goes_on():
    preprocess, forking = Preprocessor(TRANSFORM, 4, mx.cpu()), multiprocessing.get_context("fork")
    assert levels(preprocess([plain(1)])) == [1]
    answers = forking.Queue()
    child = forking.Process(target=lambda: answers.put(levels(preprocess([plain(2)]))), daemon=True)
    child.start()
    assert answers.get(timeout=60) == [2]
    child.join()
