"""Every network by name: ours, and the classifiers of GluonCV's zoo."""

import difflib
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass

import mxnet as mx
from mxnet.gluon import HybridBlock

from net.attention_net import get_attention_cifar, get_attention_net
from net.errors import NetError
from net.mini import get_attention_mini

_CLASSIFIER_FAMILIES = """
    alexnet cifarresnet cifarresnext cifarwideresnet darknet densenet dla googlenet hrnet inception mobilenet
    mobilenetv3 nasnet residual_attentionnet resnest resnet resnetv1b resnetv1b_pruned resnext se_resnet senet
    shufflenet squeezenet vgg xception
"""


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a net again. Checkpoints store it."""

    model: str
    outputs: int
    photo: bool = False
    num_layers: int = 56
    width: float = 1.0
    masks: bool = True
    output_scale: float = 1.0

    def build(self, size: tuple[int, int], device: mx.Context) -> HybridBlock:
        """The net, initialised, for RGB images of this height and width."""
        net = self._construct()
        try:
            with warnings.catch_warnings(), redirect_stdout(None):
                warnings.simplefilter("ignore")  # MXNet warns and prints before it raises
                net.initialize(mx.init.MSRAPrelu(), device)
                shapes = self._infer_shapes(net, (1, 3, *size))
        except (mx.MXNetError, ValueError, TypeError, AssertionError, NotImplementedError) as error:
            raise NetError(f"--model {self.model} is no classifier of {size[0]} x {size[1]} images") from error
        if shapes != [(1, self.outputs)]:
            raise NetError(f"--model {self.model} is no classifier of {size[0]} x {size[1]} images: it gives {shapes}")
        return net

    def _construct(self) -> HybridBlock:
        if self.model == "attention":
            build = get_attention_net if self.photo else get_attention_cifar
            return build(self.outputs, self.num_layers, self.width)
        if self.model == "attention_mini":
            return get_attention_mini(self.outputs, self.width, self.masks, self.output_scale)
        return _from_gluoncv(self.model, self.outputs)

    @staticmethod
    def _infer_shapes(net: HybridBlock, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Finish deferred initialisation without running the net, and return its outputs' shapes."""
        outputs = net(mx.sym.var("data"))
        graph = mx.sym.Group(list(outputs)) if isinstance(outputs, tuple | list) else outputs
        arguments, results, statistics = graph.infer_shape(data=shape)
        known = dict(zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + statistics, strict=True))
        for name, parameter in net.collect_params().items():
            if name in known:
                parameter.shape = known[name]
            parameter._finish_deferred_init()
        return list(results)


def _from_gluoncv(name: str, outputs: int) -> HybridBlock:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from gluoncv import model_zoo  # takes seconds, so only when asked for

    if name not in (names := list(model_zoo.get_model_list())):
        close = difflib.get_close_matches(name, [*names, "attention", "attention_mini"], 1)
        raise NetError(
            f"--model {name}: GluonCV's zoo has no such net" + (f"; did you mean {close[0]}?" if close else "")
        )
    home = model_zoo.model_zoo._models[name].__module__
    # The other tasks' builders download a backbone before they can be told from a classifier.
    if home.rpartition(".")[2] not in _CLASSIFIER_FAMILIES.split():
        raise NetError(f"--model {name} is no image classifier")
    return model_zoo.get_model(name, classes=outputs)
