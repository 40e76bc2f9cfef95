"""The classifiers of GluonCV's zoo."""

import mxnet as mx
import numpy as np
import pytest

from resattn.base.errors import NetError
from resattn.net.architecture import Architecture
from resattn.net.fused.rewrite import fuse
from resattn.net.graph.blocks import head_of, named_parameters


@pytest.mark.parametrize("name", ["cifar_resnet20_v1", "mobilenetv2_0.25", "squeezenet1.1"])
def test_the_zoo_gets_the_datas_classes(name):
    side = 224 if name.startswith("squeeze") else 32
    assert Architecture(name, 7).build((side, side), mx.cpu())(mx.nd.ones((1, 3, side, side))).shape == (1, 7)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18v1b", "did you mean resnet18_v1b"),
        ("resnet18", "did you mean resnet18_v1b"),
        ("yolo3_darknet53_voc", "no image classifier"),
        ("hrnet_w48_s", "no image classifier"),
        ("resnet50_v1b_gn", "take resnet50_v1b$"),
        ("alexnet", "8 x 8"),
    ],
)
def test_what_is_no_classifier_of_these_images_is_refused(name, message):
    with pytest.raises(NetError, match=message):
        Architecture(name, 7).build((8, 8), mx.cpu())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    """alexnet cifar_resnet20_v2 cifar_resnext29_32x4d cifar_wideresnet16_10 darknet53 densenet121 dla34 googlenet
    hrnet_w18_small_v1_c inceptionv3 mobilenet0.25 mobilenetv3_small nasnet_7_1920 cifar_residualattentionnet56 resnest14
    se_resnet18_v2 resnet50_v1d_0.11 resnet18_v1b_0.89 resnext101e_64x4d senet_154 shufflenet_v1 shufflenet_v2
    squeezenet1.1 vgg11_bn xception""".split(),
)
def test_one_of_each_family_of_the_zoo_takes_a_step(name):
    side = 32 if name.startswith("cifar") else 299 if name in ("inceptionv3", "xception") else 224
    net = Architecture(name, 3).build((side, side), mx.cpu())
    network = fuse(net)
    net.hybridize(static_alloc=True, static_shape=True)
    with mx.autograd.record():
        loss = network(mx.nd.random.normal(shape=(2, 3, side, side))).log_softmax()[:, 0]
    loss.backward()
    gradients = [p.grad().asnumpy() for p in named_parameters(net).values() if p.grad_req != "null"]
    assert all(np.isfinite(gradient).all() for gradient in gradients) and gradients[0].any()
    assert {len(parameter.data()) for parameter in head_of(net)} == {3}
