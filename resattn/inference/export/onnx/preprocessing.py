"""What packing and validation do to an image, as ONNX operators in front of a net.

ONNX's own Resize smooths only from opset 18 on, and places its pixels otherwise. So the filters are written out.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from resattn.data.images import Storage
from resattn.data.transform import EvalTransform
from resattn.net.graph.nodes import INPUT

IMAGE = "image"
Value = Any  # a tensor's name, or a constant


class _Operators:
    """Collects nodes. Python's numbers become float32 constants, and its lists int64."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []

    def __call__(self, op: str, *inputs: Value, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"preprocess_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def whole(self, value: Value) -> str:
        return self("Cast", value, to=TensorProto.INT64)

    def real(self, value: Value) -> str:
        return self("Cast", value, to=TensorProto.FLOAT)

    def rounded(self, value: Value) -> str:
        """Halves go up, where ONNX's Round takes the even number."""
        return self("Floor", self("Add", value, 0.5))

    def sides(self, image: str) -> str:
        return self("Slice", self("Shape", image), [0], [2])

    def _constant(self, value: Value) -> str:
        array = np.array(value, np.int64 if isinstance(value, list) else np.float32)
        return self("Constant", value=numpy_helper.from_array(array))


def preprocessor(transform: EvalTransform, storage: Storage) -> Any:
    """A graph from one uint8 image, [height, width, 3], to the net's input, [1, 3, *view.size]."""
    op, image = _Operators(), IMAGE
    if storage.center_crop:
        sides = op.sides(image)
        start = op("Div", op("Sub", sides, side := op("ReduceMin", sides)), [2])
        image = op("Slice", image, start, op("Add", start, side), [0, 1])
    if storage.resize or storage.shrink:
        shorter = op("ReduceMin", sides := op.sides(image))
        wanted = [storage.resize] if storage.resize else op("Min", shorter, [storage.shrink])
        size = op.real(op("Div", op("Mul", sides, wanted), shorter))
        image = _resample(op, image, (0, 0), op("Div", op.real(sides), size), size, cubic=False, like_dali=False)
    image = _resize_and_crop(op, image, transform)
    batch = op("Reshape", op("Transpose", image, perm=[2, 0, 1]), [1, 3, *transform.size])
    return helper.make_graph(
        [*op.nodes, helper.make_node("Identity", [batch], [INPUT], "preprocessed")],
        "preprocessing",
        [helper.make_tensor_value_info(IMAGE, TensorProto.UINT8, ["height", "width", 3])],
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, 3, *transform.size])],
    )


def put_in_front(front: Any, model: onnx.ModelProto) -> None:
    nodes = [*front.node, *model.graph.node]
    del model.graph.node[:], model.graph.input[:]
    model.graph.node.extend(nodes)
    model.graph.input.extend(front.input)
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1


def _resize_and_crop(op: _Operators, image: str, transform: EvalTransform) -> str:
    """DALI scales about the middle. It rounds the size, and then where the crop starts."""
    sides = op.real(op.sides(image))
    scale = op("Div", tuple(round(side / transform.crop_ratio) for side in transform.size), sides)
    if transform.crop_mode != "squash":
        scale = op("ReduceMin" if transform.crop_mode == "border" else "ReduceMax", scale)
    scaled = op("Max", op.rounded(op("Mul", sides, scale)), 1)
    margin = op("Div", op("Sub", scaled, transform.size), 2)  # negative where the image is padded
    start = op("Mul", op("Sign", margin), op.rounded(op("Abs", margin)))
    step = op("Div", (1, 1), scale)
    edge = op("Add", op("Div", sides, 2), op("Mul", op("Sub", start, op("Div", scaled, 2)), step))
    image = _resample(op, image, edge, step, transform.size, transform.resize_filter == "bicubic", like_dali=True)
    if transform.crop_mode != "border":
        return image
    for axis, shape in (0, [-1, 1, 1]), (1, [1, -1, 1]):
        places = op("Add", op("Range", 0, transform.size[axis], 1), op("Gather", start, [axis]))
        is_inside = op("And", op("Greater", places, -1), op("Less", places, op("Gather", scaled, [axis])))
        image = op("Where", op("Reshape", is_inside, shape), image, transform.in_rgb().border_fill)
    return image


def _resample(op: _Operators, image: str, edges: Value, steps: Value, size: Value, cubic: bool, like_dali: bool) -> str:
    """`size` pixels, which lie `steps` apart from `edges` on.

    DALI repeats the image's border. Packing's resizer ends its filter there, and rounds between its two passes.
    """
    for axis in 0, 1:  # each round works on the rows, and turns the image
        pairs = edges, steps, size, op.real(op.sides(image))
        edge, step, count, length = (
            op("Gather", pair, op("Squeeze", [at])) for pair, at in zip(pairs, (axis, axis, axis, 0), strict=True)
        )
        width = op("Max", step, 1)  # shrinking widens the filter, which is what smooths
        reach = op("Mul", width, 2 if cubic else 1)
        numbers = op("Unsqueeze", op("Range", 0, count, 1), [1])
        centres = op("Add", op("Mul", op("Add", numbers, 0.5), step), op("Sub", edge, 0.5))
        offsets = op("Range", 0, op("Ceil", op("Mul", reach, 2)), 1)
        taps = op("Add", op("Ceil", op("Sub", centres, reach)), offsets)  # [count, taps]
        distances = op("Div", op("Abs", op("Sub", taps, centres)), width)
        weights = _catmull_rom(op, distances) if cubic else op("Relu", op("Sub", 1, distances))
        inside = op("Clip", taps, 0, op("Sub", length, 1))
        if not like_dali:
            weights = op("Mul", weights, op.real(op("Equal", taps, inside)))
        weights = op("Unsqueeze", op("Div", weights, op("ReduceSum", weights, [1])), [1])  # [count, 1, taps]
        rows = op.real(op("Reshape", op("Gather", image, op.whole(inside)), [0, 0, -1]))  # [count, taps, columns * 3]
        image = op("Transpose", op("Reshape", op("MatMul", weights, rows), [0, -1, 3]), perm=[1, 0, 2])
        if axis or not like_dali:
            image = op("Clip", op.rounded(image), 0, 255)
    return image


def _catmull_rom(op: _Operators, distances: str) -> str:
    """Each of its two pieces is 0 at the ends of the other's range."""

    def polynomial(x: str, *coefficients: float) -> Value:
        total: Value = coefficients[0]
        for coefficient in coefficients[1:]:
            total = op("Add", op("Mul", total, x), coefficient)
        return total

    near, far = op("Min", distances, 1), op("Clip", distances, 1, 2)
    return op("Add", polynomial(near, 1.5, -2.5, 0, 1), polynomial(far, -0.5, 2.5, -4, 2))
