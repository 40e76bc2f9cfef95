"""Rewrites that keep an ONNX model's function, and let simpler runtimes than ONNX Runtime, such as OpenCV, run it."""

import numpy as np
import onnxruntime
from onnx import GraphProto, ModelProto, helper, numpy_helper

from resattn.net.graph.nodes import INPUT


def make_portable(model: ModelProto, shapes: dict[str, tuple[int, ...]]) -> None:
    """`shapes` are those of the tensors for one image, by name. Constants may be left unused."""
    _fold_shapes(model, shapes[INPUT][1:])
    _widen_filters_on_thin_maps(model.graph, shapes)
    _spell_out_gates(model.graph)
    _keep_sums_apart(model.graph)


def _fold_shapes(model: ModelProto, shape: tuple[int, ...]) -> None:
    """Replace what the exporter computes from shapes and weights alone by its value, as onnx-simplifier does."""
    graph, from_pixels = model.graph, {INPUT}
    for node in graph.node:
        if node.op_type != "Shape" and from_pixels.intersection(node.input):
            from_pixels.update(node.output)
    others = {name for node in graph.node for name in node.output} - from_pixels
    readers = [node for node in graph.node if node.output[0] in from_pixels]
    if not (names := sorted(others.intersection(name for node in readers for name in node.input))):
        return
    folded = set()
    for name, of_one, of_two in zip(names, *_values_for_one_image_and_two(model, names, shape), strict=True):
        if not np.array_equal(of_one, of_two):
            is_new_shape = all(n.op_type == "Reshape" and n.input[0] != name for n in graph.node if name in n.input)
            if not is_new_shape or np.sum((of_one != of_two) | (of_one == -1)) > 1:
                continue
            of_one = np.where(of_one == of_two, of_one, -1)  # Reshape works out the side that grows with the batch
        graph.initializer.append(numpy_helper.from_array(of_one, name))
        folded.add(name)
    needed = {output.name for output in graph.output} | from_pixels
    for number in reversed(range(len(graph.node))):
        node = graph.node[number]
        if not any(name in needed and name not in folded for name in node.output):
            del graph.node[number]
            continue
        needed.update(node.input)
        node.output[:] = [f"{name}_unused" if name in folded else name for name in node.output]


def _values_for_one_image_and_two(
    model: ModelProto, names: list[str], shape: tuple[int, ...]
) -> list[list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    del model.graph.output[-len(names) :]
    return [session.run(names, {INPUT: np.zeros((count, *shape), np.float32)}) for count in (1, 2)]


def _widen_filters_on_thin_maps(graph: GraphProto, shapes: dict[str, tuple[int, ...]]) -> None:
    """Pad 3 x 3 depthwise filters to 5 x 5 where a map is one pixel high or wide, which OpenCV's 3 x 3 gets wrong."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "Conv" or 1 not in shapes.get(node.input[0], ())[2:]:
            continue
        if not (filters := constants.get(node.input[1])) or list(filters.dims[1:]) != [1, 3, 3]:
            continue
        node.input[1] = f"{node.output[0]}_widened"
        widened = np.pad(numpy_helper.to_array(filters), [(0, 0), (0, 0), (1, 1), (1, 1)])
        graph.initializer.append(numpy_helper.from_array(widened, node.input[1]))
        options = {attribute.name: attribute.ints for attribute in node.attribute}
        options["kernel_shape"][:] = 5, 5
        options["pads"][:] = np.add(options["pads"], [*options.get("dilations", (1, 1))] * 2).tolist()


def _spell_out_gates(graph: GraphProto) -> None:
    """Write a HardSigmoid as Mul, Add and Clip, unless it is part of a hard swish.

    OpenCV takes any Mul(x, HardSigmoid(y)) for the hard swish of x, without an error, even where y is not x.
    """
    products = [set(node.input) for node in graph.node if node.op_type == "Mul"]
    nodes = []
    for node in graph.node:
        if node.op_type != "HardSigmoid" or {*node.input, *node.output} in products:
            nodes.append(node)
            continue
        (source,), (name,) = node.input, node.output
        constants = {"alpha": 0.2, "beta": 0.5, "min": 0, "max": 1} | {each.name: each.f for each in node.attribute}
        for role, value in constants.items():
            graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), f"{name}_{role}"))
        nodes += [
            helper.make_node("Mul", [source, f"{name}_alpha"], [f"{name}_scaled"], f"{name}_scaled"),
            helper.make_node("Add", [f"{name}_scaled", f"{name}_beta"], [f"{name}_shifted"], f"{name}_shifted"),
            helper.make_node("Clip", [f"{name}_shifted", f"{name}_min", f"{name}_max"], [name], name),
        ]
    del graph.node[:]
    graph.node.extend(nodes)


def _keep_sums_apart(graph: GraphProto) -> None:
    """Write the Add before a ReLU, as in a ResNet, as Sum.

    OpenCV fuses those two into the convolution, and then gives wrong results once the batch size changes.
    """
    rectified = {node.input[0] for node in graph.node if node.op_type == "Relu"}
    constants = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Add" and node.output[0] in rectified and constants.isdisjoint(node.input):
            node.op_type = "Sum"
