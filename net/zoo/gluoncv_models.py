"""The classifiers of GluonCV's zoo."""

from mxnet.gluon import HybridBlock, nn

from resattn.base.errors import NetError
from resattn.base.fast_imports import import_gluoncv
from resattn.net.graph.internals import gluoncv_builders
from resattn.net.pointer import add_masks

_FAMILIES = """
    alexnet cifarresnet cifarresnext cifarwideresnet darknet densenet dla googlenet hrnet inception mobilenet
    mobilenetv3 nasnet residual_attentionnet resnest resnet resnetv1b resnetv1b_pruned resnext se_resnet senet
    shufflenet squeezenet vgg xception
"""


def classifiers() -> dict[str, bool]:
    """Each name, and whether it is a classifier's. The other tasks' builders download a backbone when called."""
    return {
        name: family in _FAMILIES.split() and not (family == "hrnet" and name.endswith("_s"))  # those segment
        for name, family in _families().items()
    }


def build_classifier(name: str, outputs: int, masks: int = 0) -> HybridBlock:
    """`masks` is for the ResNets that have published weights."""
    if name.endswith("_gn"):
        raise NetError(f"--model {name}: GluonCV's GroupNorm cannot be hybridized; take {name.removesuffix('_gn')}")
    family = _families()[name]
    arguments = {"num_classes" if family == "hrnet" else "classes": outputs}
    if family == "nasnet":
        arguments["use_aux"] = False  # or it has a second output
    net = import_gluoncv().model_zoo.get_model(name, pretrained=False, **arguments)
    if family == "resnetv1b_pruned":
        net.fc = nn.Dense(outputs)  # pruning gives it ImageNet's shape, whatever the classes
    if masks:
        add_masks([net.layer1, net.layer2, net.layer3, net.layer4], masks)
    return net


def imagenet_classes() -> list[str]:
    """In the order of the published heads. Two names stand twice, and get their WordNet number."""
    known = import_gluoncv().data.ImageNet1kAttr()
    return [
        name if known.classes.count(name) == 1 else f"{name} ({number})"
        for name, number in zip(known.classes, known.synset, strict=True)
    ]


def imagenet_aliases() -> list[list[str]]:
    """Each class's WordNet number, and all its names."""
    known = import_gluoncv().data.ImageNet1kAttr()
    return [[number, *names.split(", ")] for number, names in zip(known.synset, known.classes_long, strict=True)]


def _families() -> dict[str, str]:
    builders = gluoncv_builders(import_gluoncv())
    return {name: build.__module__.rpartition(".")[2] for name, build in builders.items()}
