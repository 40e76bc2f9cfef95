"""`export --int8`, judged by running the file that it writes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import LEARN, PLAIN, TINY, write_shapes

import resattn
from resattn.inference.export.graph import LOGITS
from resattn.inference.export.onnx import int8
from resattn.inference.export.onnx.quantization import fold_constants, quantize_static, quantize_weights
from resattn.tools.__main__ import run


def train_on(data, folder, *flags):
    places = "--data", data, "--save-dir", folder, "--log-dir", folder
    assert run("train", [*TINY, *LEARN, *map(str, [*places, *flags])]) == 0
    return folder


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    return train_on(shapes, tmp_path_factory.mktemp("int8") / "run", "--width", 0.5, "--bgr")


def outputs_of(path, model, files):
    pixels = model.crop(files).transpose(0, 3, 1, 2).astype(np.float32)
    return onnxruntime.InferenceSession(str(path)).run(None, {"data": pixels})[0]


def row(printed, name):
    return next(line for line in printed.splitlines() if line.startswith(name))


@pytest.mark.learns
@pytest.mark.parametrize("method", ["weights", "static"])
def test_the_printed_size_and_score_are_those_of_the_file(cli, shapes, trained, method):
    model, files = resattn.load(trained), sorted(shapes.parent.glob("images/test/*/*.png"))
    printed = cli("export", trained, "--int8", "--int8-method", method, "--max-drop", 0.1).out
    model.export("float.onnx")
    for name, path in ("float32", Path("float.onnx")), (f"int8 {method}", Path("model.onnx")):
        accuracy = np.mean(outputs_of(path, model, files).argmax(axis=1) == [int(file.parent.name) for file in files])
        assert f"{path.stat().st_size / 1e6:.2f} MB" in row(printed, name)
        assert f"accuracy {accuracy:.4f}" in row(printed, name) and accuracy > 0.9
    assert "score on 31 test images" in printed
    assert Path("model.onnx").stat().st_size < 0.6 * Path("float.onnx").stat().st_size
    onnx.checker.check_model("model.onnx")
    assert {node.domain for node in onnx.load("model.onnx").graph.node} == {""}


@pytest.mark.learns
def test_the_script_runs_an_int8_model_that_preprocesses(shapes, trained, capsys):
    model, image = resattn.load(trained), shapes.parent / "images/test/2/0.png"
    _, script = model.export("m.onnx", preprocess=True, int8=True)
    assert "on 48 training images" in capsys.readouterr().out
    _, name, probability = subprocess.check_output([sys.executable, script, image], text=True).split("\t")[:3]
    expected = model.predict(image)[0]
    assert (int(name), float(probability)) == (expected.argmax(), pytest.approx(expected.max(), abs=0.02))


@pytest.mark.learns
def test_static_quantisation_is_chosen_only_if_it_is_faster_and_close(cli, trained, monkeypatch):
    def is_static(proto):
        return any(node.op_type == "QuantizeLinear" for node in proto.graph.node)

    for seconds, allowed_error, expected in (0.5, 1, True), (2, 1, False), (0.5, 0, False):
        monkeypatch.setattr(int8, "_latency", lambda _, proto, s=seconds: s if is_static(proto) else 1)
        monkeypatch.setattr(int8, "_MAX_STATIC_ERROR", allowed_error)
        cli("export", trained, "--int8", "--max-drop", 1)
        assert is_static(onnx.load("model.onnx")) == expected


@pytest.mark.learns
@pytest.mark.parametrize("task", ["classes", "grades", "tags", "numbers"])
def test_each_kind_of_target_is_refused_when_its_score_drops(cli, refusal, shapes, task, monkeypatch):
    cells = {"tags": ["a|b", "b|c", "c"], "numbers": ["1000", "2000", "3000"]}.get(task, "012")
    files = sorted(shapes.parent.glob("images/train/*/*.png"))
    Path("t.csv").write_text("file,label\n" + "".join(f"{file},{cells[int(file.parent.name)]}\n" for file in files))
    kind = {"tags": "multilabel", "numbers": "regression"}.get(task)
    resattn.pack("set", "t.csv", num_thread=1, val_fraction=0.25, **({"task": kind} if kind else {}))
    folder = train_on("set", "run", *PLAIN, *(["--loss", "mse"] if task == "grades" else []))
    cli("export", folder, "--int8", "--int8-method", "weights", "--max-drop", 0.05)
    model, kept = resattn.load(folder), Path("model.onnx").read_bytes()
    difference = (outputs_of("model.onnx", model, files) - model.predict(files)) / model.objective.unit
    assert np.abs(difference).max() < 0.1

    def zeroed(proto):
        for tensor in (result := quantize_weights(proto)).graph.initializer:
            if tensor.data_type == TensorProto.INT8:
                tensor.raw_data = bytes(len(tensor.raw_data))
        return result

    monkeypatch.setattr(int8, "quantize_weights", zeroed)
    assert "--max-drop is 0.01" in refusal("export", folder, "--int8", "--int8-method", "weights")
    assert Path("model.onnx").read_bytes() == kept


def test_without_its_records_the_score_is_unchecked_unless_data_is_given(cli, refusal):
    write_shapes(Path("images"), [12, 12, 12], seed=3)
    write_shapes(Path("new"), [3, 3, 3], seed=4)
    resattn.pack("set/s", "images", num_thread=1)
    train_on("set/s", "run")
    shutil.move("set", "moved")
    printed = cli("export", "run", "--int8").out
    assert "accuracy was NOT checked" in printed and "not measured" in row(printed, "int8 weights")
    assert "set/s" in refusal("export", "run", "--int8", "--max-drop", 0.02)
    assert "needs its training set" in refusal("export", "run", "--int8", "--int8-method", "static")
    assert "score on all 9 images" in cli("export", "run", "--int8", "--data", "new", "--max-drop", 1).out
    flags = "--int8", "--int8-method", "static", "--data", "moved/s", "--max-drop", 1
    assert "Calibrated on 33 training images" in cli("export", "run", *flags).out
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["0", "1", "2"]


def test_an_option_that_would_be_ignored_is_refused(refusal, trained):
    for flags, message in {
        "--max-drop 0.1": "--max-drop has no effect without --int8",
        "--data x": "--data has no effect without --int8",
        "--int8 --max-drop 2": "give a fraction",
        "--int8 --max-drop nan": "give a fraction",
        "--int8 --format mxnet": "--int8 is for ONNX",
    }.items():
        assert message in refusal("export", trained, *flags.split())


def test_channels_get_their_own_scales_and_what_follows_the_logits_stays_float():
    random = np.random.default_rng(0)
    weights = (random.normal(size=(64, 4)) * [1e-4, 1, 1e3, 0]).astype(np.float32)
    later = random.normal(size=(64, 64)).astype(np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["data", "weights"], [LOGITS], "head"),
            helper.make_node("Neg", [LOGITS], ["first"], "activation"),
            helper.make_node("MatMul", ["data", "later"], ["second"], "statistics"),
        ],
        "net",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, [None, 64])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in ("first", "second")],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(later, "later")],
    )
    proto = fold_constants(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7))
    data = np.eye(64, dtype=np.float32)
    first, second = onnxruntime.InferenceSession(quantize_weights(proto).SerializeToString()).run(None, {"data": data})
    errors = np.abs(first + weights).max(axis=0)
    assert errors[:3].all() and (errors <= np.abs(weights).max(axis=0) / 253).all()
    np.testing.assert_array_equal(second, later)
    static = onnxruntime.InferenceSession(quantize_static(proto, [data]).SerializeToString())
    np.testing.assert_allclose(static.run(["second"], {"data": data})[0], later, atol=1e-5)
