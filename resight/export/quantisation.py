"""Turning a float graph's convolutions and linear layers into int8 ones, in ONNX's quantise-dequantise form."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import numpy as np

from resight.export.onnx_files import WEIGHT_LIMIT, Graph, Session, drop_unused, extra

LAYERS = "Conv", "Gemm"


def quantise(graph: Graph, images: Iterable[np.ndarray], source: str, stays_float: Callable[[str], bool]) -> None:
    """In place: a scale for each output channel's weights, and for each activation one that `images` calibrate.

    All else stays float: box arithmetic, and the layers whose names `stays_float` accepts.
    """
    onnx, body = extra("onnx"), graph.graph
    layers = {node.name for node in body.node if node.op_type in LAYERS and not stays_float(node.name)}
    ranges = _ranges(graph, _activations(body, layers), images, source)
    constants = _constants(body)
    nodes, done = [], set()

    def stored(name: str, value: Any) -> str:
        body.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(operator: str, inputs: list[str], output: str, **attributes: int) -> None:
        nodes.append(onnx.helper.make_node(operator, inputs, [output], output, **attributes))

    def add_weight(name: str) -> None:
        weight = constants[name]
        step = _step(np.abs(weight).reshape(len(weight), -1).max(1), WEIGHT_LIMIT)
        integers = stored(f"{name}/int8", np.rint(weight.T / step).T.astype(np.int8))
        grid = [stored(f"{name}/step", step), stored(f"{name}/zero", np.zeros(len(step), np.int8))]
        add("DequantizeLinear", [integers, *grid], f"{name}/rounded", axis=0)

    def add_activation(name: str) -> None:
        low, high = ranges[name]
        kind = np.int8 if low < 0 else np.uint8
        grid = [stored(f"{name}/step", _step(max(-low, high), np.iinfo(kind).max)), stored(f"{name}/zero", kind(0))]
        add("QuantizeLinear", [name, *grid], f"{name}/int8")
        add("DequantizeLinear", [f"{name}/int8", *grid], f"{name}/rounded")

    for node in map(deepcopy, body.node):
        for place, name in enumerate(node.input):
            is_weight = node.name in layers and place == 1
            if is_weight or name in ranges:
                if name not in done:
                    (add_weight if is_weight else add_activation)(name)
                    done.add(name)
                node.input[place] = f"{name}/rounded"
        nodes.append(node)
    del body.node[:]
    body.node.extend(nodes)
    drop_unused(graph)


def _step(largest: Any, steps: int) -> np.ndarray:
    """A channel that is all zeros still needs a step that can be divided by."""
    return np.asarray(np.maximum(largest, 1e-6) / steps, np.float32)


def _activations(body: Any, layers: set[str]) -> list[str]:
    """What the layers read, and what lets a runtime stay in int8 between them: shortcuts and max pooling."""
    makers = {name: node for node in body.node for name in node.output}
    names = []
    for node in body.node:
        if node.name in layers or node.op_type == "MaxPool":
            names.append(node.input[0])
        elif node.op_type == "Add" and node.input[0] in makers and makers[node.input[0]].name in layers:
            names.append(node.input[1])
    return list(dict.fromkeys(names))


def _constants(body: Any) -> dict[str, Any]:
    constants = {tensor.name: extra("onnx").numpy_helper.to_array(tensor) for tensor in body.initializer}
    for node in body.node:
        if node.op_type in ("Identity", "Cast") and node.input[0] in constants:  # equal weights are stored once
            constants[node.output[0]] = constants[node.input[0]]
    return constants


def _ranges(graph: Graph, names: list[str], images: Iterable[np.ndarray], source: str) -> dict[str, np.ndarray]:
    """Each tensor's least and greatest value in an image, averaged over the images, so that no outlier sets them.

    The graph itself reduces each tensor to these two numbers, so memory does not grow with the images.
    """
    onnx, probe = extra("onnx"), deepcopy(graph)
    del probe.graph.output[:]
    for name in names:
        for operator in "ReduceMin", "ReduceMax":
            probe.graph.node.append(onnx.helper.make_node(operator, [name], [f"{name}/{operator}"], keepdims=0))
            probe.graph.output.append(onnx.helper.make_tensor_value_info(f"{name}/{operator}", 1, None))
    session = Session(probe, source)
    extremes = np.array([session(image) for image in images]).reshape(-1, len(names), 2)
    seen = (np.isfinite(extremes).all(2) & extremes.any(2))[..., None]  # an image may leave no region to refine
    return dict(zip(names, np.where(seen, extremes, 0).sum(0) / seen.sum(0).clip(1), strict=True))
