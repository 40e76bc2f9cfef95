"""What users bring from 2019: weights under other names, and other imports."""

from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from mxnet.gluon.model_zoo.vision import BottleneckV2

from resattn.base.errors import NetError
from resattn.net import attention_net
from resattn.net.architecture import Architecture
from resattn.net.attention_net import DEPTHS, AttentionNet, AttentionNetCifar, get_attention_cifar, get_attention_net
from resattn.net.graph.blocks import named_parameters
from resattn.net.params import dump_arrays
from resattn.net.units import chain, convolution, norm_relu
from resattn.net.weights.loading import read_weights_file


def stack(channels, count):
    return chain(*(BottleneckV2(channels, 1) for _ in range(count)))


class FlatModule(nn.HybridBlock):
    """Under the names of 2019, and with a loop over the levels where ours nest."""

    def __init__(self, channels, stage, p, t, r):
        super().__init__()
        self.levels = range(stage, 4)
        self.pre, self.trunk_branch, self.post = stack(channels, p), stack(channels, t), stack(channels, p)
        self.mask_branch = mask = nn.HybridBlock()
        for level in self.levels:
            setattr(mask, f"down_res_unit_{level}", stack(channels, r))
            setattr(mask, f"up_res_unit_{level}", stack(channels, r))
            setattr(mask, f"skip_connection_{level}", BottleneckV2(channels, 1) if level < 3 else None)
        mask.output = chain(*norm_relu(), convolution(channels), *norm_relu(), convolution(channels))

    def hybrid_forward(self, F, x):
        parts, maps = vars(self.mask_branch), [self.pre(x)]
        for level in self.levels:
            pooled = F.Pooling(maps[-1], kernel=(3, 3), stride=(2, 2), pad=(1, 1))
            maps.append(parts[f"down_res_unit_{level}"](pooled))
        for level in reversed(self.levels):
            small = maps.pop()
            x = parts[f"up_res_unit_{level}"](x + parts[f"skip_connection_{level}"](small) if level < 3 else small)
            x = F.contrib.BilinearResize2D(x, height=maps[-1].shape[2], width=maps[-1].shape[3])
        return self.post((1 + F.Activation(parts["output"](x), "sigmoid")) * self.trunk_branch(maps[0]))


def net_of_2019(photo, depth, channels, classes):
    stem = [convolution(channels // 4, 7, 2), *norm_relu(), nn.MaxPool2D(3, 2, 1)]
    layers = stem if photo else [convolution(channels // 4, 3), *norm_relu()]
    for stage, count in enumerate(depth.modules):
        layers.append(BottleneckV2(channels << stage, 2 if stage else 1, True))
        layers += [FlatModule(channels << stage, stage + 1, *depth[:3]) for _ in range(count)]
    layers += [BottleneckV2(8 * channels, 2, True), *stack(8 * channels, 2), *norm_relu(), nn.GlobalAvgPool2D()]
    return attention_net.Classifier(chain(*layers), nn.Dense(classes))


@pytest.mark.parametrize(
    ("photo", "layers"),
    [
        pytest.param(photo, layers, marks=[] if (photo, layers) in [(False, 92), (True, 56)] else pytest.mark.slow)
        for photo in (False, True)
        for layers in DEPTHS
    ],
)
def test_weights_of_2019_give_the_same_outputs(photo, layers):
    old, images = net_of_2019(photo, DEPTHS[layers], 16, 7), mx.nd.random.normal(shape=(2, 3, 32, 32))
    old.initialize(mx.init.Xavier())
    with mx.autograd.train_mode():  # batch statistics keep a deep net's outputs finite
        expected = old(images).asnumpy()
    old.save_parameters("old.params")
    width = 1 / 16 if photo else 1 / 8
    net = (get_attention_net if photo else get_attention_cifar)(7, layers, width)
    net.load_parameters("old.params")
    with mx.autograd.train_mode():
        np.testing.assert_array_equal(net(images).asnumpy(), expected)
    net.save_parameters("new.params")
    net.load_parameters("new.params", ctx=mx.cpu())
    for file in "old.params", "new.params":
        architecture, arrays = read_weights_file(file)
        assert architecture == Architecture("attention", 7, photo, {"num_layers": layers, "width": width})
        assert arrays.keys() == named_parameters(net).keys()


def test_other_weights_have_no_architecture():
    Path("other.params").write_bytes(dump_arrays({"output.weight": np.ones((2, 3), np.float32)}))
    assert read_weights_file("other.params")[0] is None


def test_an_exports_weights_are_refused():
    Path("net-0000.params").write_bytes(dump_arrays({"arg:dense0_weight": np.ones(2, np.float32)}))
    with pytest.raises(NetError, match="net-0000.params: this is an exported model"):
        read_weights_file("net-0000.params")


def test_the_imports_of_2019_pass_on_gluons_arguments():
    assert all(hasattr(attention_net, f"attention_net{layers}") for layers in DEPTHS)
    first = attention_net.attention_net92(5, prefix="mine_")
    assert all(name.startswith("mine_") for name in first.collect_params())
    twin = AttentionNet(5, [1, 2, 3], 1, 2, 1, params=first.collect_params())
    assert named_parameters(twin) == named_parameters(first)
    assert AttentionNetCifar(5, [1, 0, 2], 1, 1, 2, prefix="").prefix == ""


def test_training_starts_from_a_file_of_2019(cli, shapes):
    old = net_of_2019(False, DEPTHS[56], 16, 3)
    old.initialize()
    old(mx.nd.ones((1, 3, 16, 16))).wait_to_read()
    old.save_parameters("old.params")
    flags = "-b 8 -j 1 --steps 1 --warmup-epochs 0 --tensorboard 0 --init-from old.params".split()
    assert "new: none; not used: none" in cli("train", "--data", shapes, *flags).out
