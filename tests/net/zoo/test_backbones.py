"""The pretrained nets, against figures from timm 1.0.32 and transformers 5.27.1."""

import shutil
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from exporting import assert_exports, assert_run_exports, waves
from safetensors.numpy import load_file
from support import outcome, records

import resattn
from resattn.net.architecture import Architecture
from resattn.net.fused.rewrite import fuse
from resattn.net.graph.blocks import named_parameters
from resattn.net.graph.cost import cost_of
from resattn.net.graph.shapes import initialize
from resattn.net.graph.stored import features_of
from resattn.net.registry import ENTRIES, find
from resattn.net.weights.hub import download
from resattn.net.weights.loading import imagenet_classifier, load_pretrained
from resattn.net.weights.pretrained import expected_transform, read_pretrained, under_their_names
from resattn.net.zoo.convnext import ConvNeXt
from resattn.net.zoo.vit import Size, VisionTransformer

# Every 140th output (of DINOv2, feature) for `waves`, at 224 x 224 and at 96 x 160.
OUTPUTS = {
    "resnet34_v1b": [[-10.7438, -12.7703, -12.5481, -9.8858, -9.7829], [-9.7376, -11.738, -9.9599, -12.0395, -12.8409]],
    "convnext_tiny": [[-1.1911, -1.0979, -0.7671, -0.6204, -1.3901], [-0.2441, -0.6416, 1.1321, -0.3419, -1.1575]],
    "mobilenetv3_large_100": [[0.1657, -0.6854, -0.4493, -1.1421, -1.1771], [-1.4034, 0.2132, -0.6574, -1.1623, -1.353]],
    "efficientnet_b0": [[-1.3384, 0.6263, 0.0359, -2.6391, -2.2511], [-1.4414, -0.3497, 1.0176, -0.4799, -1.2308]],
    "vit_base_patch16_224": [[-0.2993, 0.0247, -0.978, -0.083, -0.0975], [-1.3607, -0.676, -1.0382, 0.8008, 0.1649]],
    "vit_base_patch16_384": [[-0.5739, -0.555, -1.1482, -0.2407, -0.3624], [-1.0986, -0.6577, -0.714, 0.283, 0.0495]],
    "dinov2_small": [[0.8852, 2.3239, 1.4482, 0.2308, -1.5972], [0.3251, -0.5534, 0.6174, 0.4674, -1.1567]],
}  # fmt: skip
PARAMETERS = {
    "convnext_tiny": 28_589_128,
    "convnext_small": 50_223_688,
    "convnext_base": 88_591_464,
    "convnext_large": 197_767_336,
    "mobilenetv3_small_100": 2_542_856,
    "mobilenetv3_large_100": 5_483_032,
    "efficientnet_b0": 5_288_548,
    "efficientnet_b1": 7_794_184,
    "efficientnet_b2": 9_109_994,
    "efficientnet_b3": 12_233_232,
    "efficientnet_b4": 19_341_616,
    "vit_base_patch16_224": 86_567_656,
    "vit_large_patch16_224": 304_326_632,
    "dinov2_small": 22_056_192 + 1000 * (2 * 384 + 1),  # timm's has no head
    "dinov2_base": 86_579_712 + 1000 * (2 * 768 + 1),
    "dinov2_large": 304_367_616 + 1000 * (2 * 1024 + 1),
}
TINY = {
    "convnext": lambda: ConvNeXt(3, 8, (1, 1, 1, 1)),
    "mobilenet": lambda: Architecture("mobilenetv3_small_100", 3).construct(),
    "dinov2": lambda: VisionTransformer(3, Size(128, 1, 14, 5, dino=True)),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_each_size_has_the_originals_parameters(name):
    assert cost_of(Architecture(name, 1000).construct(), (224, 224)).parameters == PARAMETERS[name]


@pytest.mark.parametrize("name", TINY)
def test_each_family_exports(name):
    initialize(net := TINY[name](), name, (32, 48), 3, mx.cpu())
    assert_exports(net, (32, 48))


@pytest.mark.slow
@pytest.mark.parametrize("name", OUTPUTS)
def test_published_weights_give_the_originals_outputs_and_go_back_under_its_names(name):
    pretrained, published = read_pretrained(name, "auto"), find(name).published
    net = Architecture(name, 1000).build((224, 224), mx.cpu())
    headless = bool(load_pretrained(net, pretrained.arrays, name, keep_head=True).fresh)
    shown = features_of(net) if headless else net
    for size, expected in zip([(224, 224), (96, 160)], OUTPUTS[name], strict=True):
        for network in shown, fuse(shown):
            np.testing.assert_allclose(network(waves(*size)).asnumpy()[0, :700:140], expected, atol=1e-3)
    assert_exports(shown, (96, 160))
    ours = under_their_names(
        name, {key: parameter.data().asnumpy() for key, parameter in named_parameters(net).items()}
    )
    for key, array in load_file(download(published.repository, "model.safetensors", published.revision)).items():
        if not key.endswith(("mask_token", "num_batches_tracked")):
            np.testing.assert_array_equal(ours[published.prefix * headless + key], array)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, entry in ENTRIES.items() if entry.published and entry.published.revision]
)
def test_the_registry_says_what_the_pinned_configs_say(name):
    published = find(name).published
    files = ["config.json"] if published.repository.startswith("timm/") else ["config.json", "preprocessor_config.json"]
    for file in files:
        shutil.copy(download(published.repository, file, published.revision), file)
    assert expected_transform(name, ".") == published.expected


@pytest.mark.slow
def test_a_pretrained_net_knows_imagenets_classes():
    from sklearn.datasets import load_sample_image

    net, transform, classes = imagenet_classifier("mobilenetv3_large_100", "auto", mx.cpu())
    photo = (load_sample_image("china.jpg")[::2, :448:2] - np.array(transform.mean)) / transform.std
    best = net(mx.nd.array(photo.transpose(2, 0, 1)[None])).asnumpy()[0].argsort()[-5:]
    assert len(set(classes)) == 1000 and "palace" in [classes[number] for number in best]


@pytest.mark.slow
def test_the_list_of_models_gives_the_papers_costs(cli):
    rows = {line.split()[0]: line.split()[1:] for line in cli("models").out.splitlines() if line}
    assert rows["resnet50_v1b"] == "224 x 224 25.56 4.09 timm/resnet50.a1_in1k Apache-2.0".split()


@pytest.mark.slow
def test_the_list_of_models_has_the_zoo_on_request(cli):
    assert "resnet18_v2" in cli("models", "--zoo").out.split()


@pytest.mark.learns
@pytest.mark.slow
@pytest.mark.parametrize("name", ["convnext_tiny", "efficientnet_b0", "mobilenetv3_large_100", "dinov2_small"])
def test_each_family_fine_tunes_resumes_exactly_and_exports(cli, shapes, name):
    flags = "-b 8 -j 1 --steps 6 --save-steps 3 --optimizer adamw --lr 1e-4 --warmup-epochs 0 --tensorboard 0".split()
    flags += ["--data", shapes, "--model", name, "--pretrained", "--input-size", 64, "--save-period", 1]
    cli("train", *flags, "--save-dir", "whole")
    cli("train", *flags, "--save-dir", "branch", "--resume", min(Path("whole/checkpoints").iterdir()))
    assert outcome("branch") == outcome("whole")
    assert records("whole")[-1]["val_loss"] < np.log(3)  # where a head of zeros starts
    assert_run_exports(cli, "whole", [shapes.parent / "images/test/0/0.png"])


@pytest.mark.slow
def test_a_net_from_a_relative_path_predicts_after_a_change_of_directory(monkeypatch):
    name, image = "mobilenetv3_large_100", np.full((40, 50, 3), 90, np.uint8)
    published = find(name).published
    Path("mine.safetensors").symlink_to(download(published.repository, "model.safetensors", published.revision))
    model = resattn.load(f"{name}:mine.safetensors")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    np.testing.assert_array_equal(model.predict(image), resattn.load(name).predict(image))
