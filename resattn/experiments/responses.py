"""The mean absolute activation of an attention net after each stage. Naive masks make it fade."""

import re
from pathlib import Path

import numpy as np
from mxnet.gluon import HybridBlock

from resattn.distributed.cluster import Cluster
from resattn.inference.evaluation.eval_data import open_split
from resattn.inference.evaluation.eval_sources import Reading
from resattn.inference.trained_model import TrainedModel
from resattn.net.compile import compile_net
from resattn.net.graph.blocks import parameter_paths
from resattn.net.graph.nodes import Graph, Port, trace
from resattn.net.graph.stored import subnet
from resattn.training.loaders import make_loader

_IMAGES, _BATCH_SIZE = 128, 16
_IN_A_TRUNK = re.compile(r"(.*\bfeatures\.)(\d+)\.1\.trunk\.")


def stage_responses(model: TrainedModel, data: str | Path | None = None) -> list[float]:
    """The mean absolute output of each stage's last module, over evenly spaced validation images.

    Empty for a net that has no attention modules.
    """
    net = model.build()
    graph = trace(net)
    if not (outputs := _stage_outputs(net, graph)):
        return []
    chosen, batches = open_split(model, data, None, Reading()), []
    network = compile_net(subnet(net, Graph(graph.nodes, outputs)))
    loader = make_loader(chosen.dataset, _BATCH_SIZE, Cluster(model.device), model.spec.transform)
    for images, _ in loader.validation(chosen.split.subset(np.array(chosen.split.spread(_IMAGES)))):
        stages = network(images) if len(outputs) > 1 else [network(images)]
        batches.append([np.abs(x.asnumpy()).mean(axis=(1, 2, 3)) for x in stages])
    return np.concatenate(batches, axis=1).mean(axis=1).tolist()


def _stage_outputs(net: HybridBlock, graph: Graph) -> list[Port]:
    """The input of each block that follows a module and is none itself.

    Modules are found by their parameters' names, since a stored graph has no other trace of them.
    """
    paths = parameter_paths(net)
    modules = {(found[1], int(found[2])) for found in map(_IN_A_TRUNK.match, paths.values()) if found}
    unseen = {f"{features}{index + 1}." for features, index in modules if (features, index + 1) not in modules}
    outputs = []
    for node in graph.nodes:
        parameters = [paths.get(graph.nodes[source].name, "") for source, _ in node.inputs]
        if entered := {block for block in unseen if any(path.startswith(block) for path in parameters)}:
            outputs.append(node.inputs[0])
            unseen -= entered
    return outputs
