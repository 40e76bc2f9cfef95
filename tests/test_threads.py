"""Threads may share a model, so nothing may swap the whole process's settings and put them back."""

import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import matplotlib
import mxnet as mx
import numpy as np
import onnx
import pytest
from support import encoded, photo

import resattn
from resattn.base.quiet import IgnoredWarning, ignore_logged_warnings, ignore_warnings
from resattn.data.images import Storage
from resattn.inference.image_files import stored
from resattn.net.graph.internals import intercept_operators


def settings():
    root = logging.getLogger()
    return {
        "streams": (sys.stdout, sys.stderr),
        "warnings": [each for each in warnings.filters if each[2] is not IgnoredWarning],
        "logging": (root.manager.disable, list(root.handlers), list(root.filters)),
        "onnx": dict(onnx.checker.DEFAULT_CONTEXT.opset_imports),
        "matplotlib": matplotlib.rcParams["font.size"],
    }


def test_threads_that_explain_and_export_agree_with_one_and_leave_the_process_as_it_was(train, monkeypatch):
    train("run", "--epochs", 1)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    model, image = resattn.load("run"), np.asarray(photo(16, 16))

    def work(number):
        model.export(f"{number}.onnx")
        return model.explain(image)

    expected = work("alone")  # its imports may add filters
    before, interval = settings(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert settings() == before and not logging.getLogger().handlers
    np.testing.assert_allclose(found, [expected] * 4, atol=1e-5)


def test_threads_that_decode_images_leave_the_callers_warnings_on():
    content, before = encoded(photo(400, 300)), settings()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: next(stored([content], Storage(resize=32))), range(200)))
    assert settings() == before


@contextmanager
def in_another_thread(context):
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with context:
            entered.set()
            leave.wait()

    (thread := threading.Thread(target=hold)).start()
    entered.wait()
    try:
        yield
    finally:
        leave.set()
        thread.join()


def test_only_the_thread_that_asks_is_silenced_and_only_meanwhile(caplog):
    def complain(text):
        warnings.warn(text, stacklevel=1)
        logging.warning(text)

    with pytest.warns(UserWarning) as caught:
        with in_another_thread(ignore_logged_warnings()):
            complain("beside")
            (ours := ignore_logged_warnings()).__enter__()
        complain("inside, after the other has left")
        ours.__exit__(None, None, None)
        complain("after")
        with ignore_warnings(RuntimeWarning):
            warnings.warn("another kind", stacklevel=1)
    assert [str(each.message) for each in caught] == ["beside", "after", "another kind"]
    assert caplog.messages == ["beside", "after"]


def test_only_the_thread_that_asks_has_its_operators_intercepted():
    ones = mx.nd.ones(3)
    with in_another_thread(intercept_operators(("sum",), lambda *_: "theirs")):
        assert mx.nd.sum(ones).asscalar() == 3
        (ours := intercept_operators(("sum",), lambda *_: "ours")).__enter__()
    assert mx.nd.sum(ones) == "ours"
    ours.__exit__(None, None, None)
    assert mx.nd.sum(ones).asscalar() == 3
