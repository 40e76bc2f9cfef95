"""Files of weights."""

import json
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import execute

from resattn.base.errors import NetError
from resattn.net.entry import PretrainedTransform
from resattn.net.graph.blocks import named_parameters
from resattn.net.graph.shapes import initialize
from resattn.net.params import dump_arrays, parse_arrays
from resattn.net.weights.loading import load_pretrained
from resattn.net.weights.pretrained import expected_transform, read_pretrained
from resattn.net.zoo.vit import Size, VisionTransformer

ARRAYS = {
    f"größe.{kind}": np.arange(24).reshape(shape).astype(kind)
    for kind, shape in {
        "float32": (2, 3, 4),
        "float16": (24,),
        "float64": (4, 6),
        "uint8": (1, 24),
        "int64": (24, 1),
    }.items()
}


def test_params_files_are_mxnets_byte_for_byte():
    mx.nd.save("theirs.params", {name: mx.nd.array(array, dtype=array.dtype) for name, array in ARRAYS.items()})
    assert dump_arrays(ARRAYS) == Path("theirs.params").read_bytes()
    np.testing.assert_equal(parse_arrays(dump_arrays(ARRAYS)), ARRAYS)


def test_a_file_from_any_gpu_opens():
    content = dump_arrays({"w": np.ones(5, np.float32)})
    on_gpu = content.replace(struct.pack("<q2i", 5, 1, 0), struct.pack("<q2i", 5, 2, 3))
    assert on_gpu != content
    assert dump_arrays(parse_arrays(on_gpu)) == content


def test_any_damage_is_one_line_or_harmless():
    content = dump_arrays(ARRAYS)
    for end in range(len(content)):
        with pytest.raises(NetError, match="^old.params: not a whole .params file"):
            parse_arrays(content[:end], "old.params")
        try:
            assert len(parse_arrays(content[:end] + b"\xff" + content[end + 1 :])) == len(ARRAYS)
        except NetError as error:
            assert "\n" not in str(error)


def test_the_transform_comes_from_the_weights_own_config():
    Path("w").mkdir()
    config = {
        "input_size": [3, 160, 192],
        "crop_pct": 0.9,
        "interpolation": "bilinear",
        "mean": [0.5] * 3,
        "std": [1] * 3,
        "crop_mode": "squash",
    }
    Path("w/config.json").write_text(json.dumps({"pretrained_cfg": config}))
    theirs = PretrainedTransform((160, 192), 0.9, "bilinear", (127.5,) * 3, (255,) * 3, "squash")
    assert expected_transform("resnet18_v1b", "w") == theirs
    for name in "model", "bare":
        save_file({"bn1.weight": np.ones(2), "bn1.running_mean": np.ones(2)}, f"w/{name}.safetensors")
    assert read_pretrained("resnet18_v1b", "w/model.safetensors").expected == theirs
    bare = read_pretrained("resnet18_v1b", "w/bare.safetensors")
    assert (bare.expected.crop_ratio, set(bare.arrays)) == (0.95, {"bn1.gamma", "bn1.running_mean"})


@pytest.mark.parametrize(
    ("model", "config", "cause"),
    [
        ("efficientnet_b0", {"architecture": "tf_efficientnet_b0"}, "tf_efficientnet_b0, not efficientnet_b0$"),
        ("resnet18_v1b", {"architecture": "resnet34"}, "resnet34, not resnet18; use --model resnet34_v1b"),
        ("resnet18_v1b", {"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "act_layer silu$"),
        ("resnet50_v1b", {"model_type": "resnet"}, "takes timm's weights$"),
        ("dinov2_small", {"architecture": "vit_small_patch14_dinov2"}, "takes transformers' weights$"),
        ("dinov2_small", {"model_type": "dinov2_with_registers"}, "dinov2_with_registers, not dinov2$"),
        ("vit_base_patch16_224", {"model_type": "vit", "image_size": 384}, "use --model vit_base_patch16_384"),
        ("vit_base_patch16_224", {"model_type": "vit", "hidden_act": "quick_gelu"}, "quick_gelu, not gelu$"),
        ("vit_base_patch16_224", {"model_type": "vit", "num_attention_heads": 8}, "8, not 12$"),
    ],
)
def test_the_weights_of_a_net_that_only_looks_the_same_are_refused(model, config, cause):
    Path("w").mkdir()
    Path("w/config.json").write_text(json.dumps(config))
    with pytest.raises(NetError, match=f"^w: these are not weights of --model {model}: config.json has .*{cause}"):
        expected_transform(model, "w")


def test_a_backbone_is_loaded_whole_or_refused():
    initialize(net := VisionTransformer(3, Size(64, 1, 8, 2, dino=True)), "net", (16, 16), 3, mx.cpu())
    whole = {name: np.full(each.shape, 0.5) for name, each in named_parameters(net).items() if "classifier" not in name}
    for arrays, cause in [
        (whole | {"embeddings.positions": np.ones((1, 10, 64))}, r"positions has the shape \(1, 10, 64\), not"),
        (whole | {"embeddings.register_tokens": np.ones((1, 4, 64))}, "no place for embeddings.register_tokens$"),
        ({name: array for name, array in whole.items() if name != "layernorm.beta"}, "they lack layernorm.beta$"),
    ]:
        with pytest.raises(NetError, match=f"^w: these are the weights of another net: .*{cause}"):
            load_pretrained(net, arrays, "w", keep_head=False)
    others = {"embeddings.mask_token": np.ones((1, 64)), "classifier.weight": np.ones((1000, 128))}
    assert load_pretrained(net, whole | others, "w", keep_head=False).copied == list(whole)
    assert (net.embeddings.positions.data().asnumpy() == 0.5).all()


def test_bfloat16_weights_load_exactly():
    header = json.dumps({"fc.bias": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]}}).encode()
    Path("w.safetensors").write_bytes(
        struct.pack("<Q", len(header)) + header + struct.pack("<3H", 0x3F81, 0xC000, 0x7F00)
    )
    bias = read_pretrained("resnet18_v1b", "w.safetensors").arrays["fc.bias"]
    assert (bias.dtype, bias.tolist()) == (np.float32, [1 + 2**-7, -2, 2.0**127])


def test_quantised_weights_are_refused():
    save_file({"fc.weight": np.ones((2, 2), np.int8)}, "w.safetensors")
    with pytest.raises(NetError, match="fc.weight is stored as I8"):
        read_pretrained("resnet18_v1b", "w.safetensors")


FETCH = """
from resattn.base.errors import NetError
from resattn.net.weights.pretrained import expected_transform, read_pretrained
print(expected_transform("efficientnet_b2", "auto").crop_ratio)
try: read_pretrained("efficientnet_b2", "auto")
except NetError as error: print(error)"""


def test_offline_with_an_empty_cache_the_variable_and_the_files_are_named():
    ratio, line = execute(sys.executable, "-c", FETCH, HF_HUB_OFFLINE="1", HF_HUB_CACHE="empty").splitlines()
    assert ratio == "1.0"
    assert "HF_HUB_OFFLINE is set" in line and "https://huggingface.co/timm/efficientnet_b2.ra_in1k/tree/" in line


@pytest.mark.parametrize(("status", "cause"), [(503, "busy or down (HTTP 503)"), (404, "no such repository or file")])
def test_the_hub_is_asked_once_for_the_pinned_revision_and_its_answer_is_the_cause(status, cause):
    paths = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        printed = execute(sys.executable, "-c", FETCH, HF_HUB_OFFLINE="0", HF_HUB_CACHE="empty", **hub)
        server.shutdown()
    assert cause in printed and "connection" not in printed
    assert paths == ["/timm/efficientnet_b2.ra_in1k/resolve/3577c4a7d84723645311bb5a9e5086f1b62ec8e2/model.safetensors"]
