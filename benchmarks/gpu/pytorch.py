"""Runs a network's normalised graph, or some of its nodes, in PyTorch with cuDNN."""

import json
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from gpu.check import Arrays, read_arrays

Node = dict[str, Any]

_LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def _padding(node: Node) -> list[int]:
    top, left, bottom, right = node["attributes"]["pads"]
    if (top, left) != (bottom, right):
        raise NotImplementedError(f"{node['name']} has uneven padding")
    return [top, left]


def _convolution(function: Callable[..., Any], node: Node, *operands: Any) -> Any:
    given = node["attributes"]
    return function(
        *operands,
        stride=given["strides"],
        padding=_padding(node),
        dilation=given["dilations"],
        groups=given["group"],
    )


def _pool(function: Callable[..., Any], node: Node, x: Any) -> Any:
    return function(x, node["attributes"]["kernel_shape"], node["attributes"]["strides"], _padding(node))


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda node, a, b: a + b,
    "Attention": lambda node, q, k, v, scale=1.0: functional.scaled_dot_product_attention(
        q, k.transpose(-1, -2), v, scale=scale
    ),
    "AveragePool": partial(_pool, functional.avg_pool2d),
    "Clip": lambda node, x, low, high: torch.clamp(x, low, high),
    "Concat": lambda node, *parts: torch.cat(parts, node["attributes"]["axis"]),
    "Conv": partial(_convolution, functional.conv2d),
    "ConvTranspose": partial(_convolution, functional.conv_transpose2d),
    "Flatten": lambda node, x: x.reshape(node["shape"]),
    "Gather": lambda node, table, indices: functional.embedding(indices, table),
    "Gelu": lambda node, x: functional.gelu(x),
    "GlobalAveragePool": lambda node, x: functional.adaptive_avg_pool2d(x, 1),
    "HardSwish": lambda node, x: functional.hardswish(x),
    "LayerNormalization": lambda node, x, *scaling: functional.layer_norm(x, x.shape[-1:], *scaling),
    "Linear": lambda node, *operands: functional.linear(*operands),
    "MatMul": lambda node, a, b: a @ b,
    "MaxPool": partial(_pool, functional.max_pool2d),
    "Mul": lambda node, a, b: a * b,
    "Relu": lambda node, x: torch.relu(x),
    "Reshape": lambda node, x, shape: x.reshape(node["shape"]),
    "Sigmoid": lambda node, x: torch.sigmoid(x),
    "Slice": lambda node, x, start, end, axis: x.narrow(axis[0], start[0], end[0] - start[0]),
    "Softmax": lambda node, x: torch.softmax(x, node["attributes"]["axis"]),
    "Transpose": lambda node, x: x.permute(node["attributes"]["perm"]),
}


def _as_modules(nodes: list[Node], arrays: Arrays) -> list[Node]:
    """With `nn.Linear` and fused attention, as a model written in PyTorch has them. Transposes `arrays`."""
    kept: dict[str, Node] = {}  # by output

    def made_by(op: str, name: str) -> Node | None:
        return kept.pop(name) if name in kept and kept[name]["op"] == op else None

    for node in nodes:
        first, *rest = node["inputs"]
        if node["op"] == "Add" and rest[0] in arrays and (product := made_by("MatMul", first)):
            arrays[product["inputs"][1]] = arrays[product["inputs"][1]].T.copy()
            node = product | {"op": "Linear", "inputs": [*product["inputs"], *rest], "output": node["output"]}
        elif node["op"] == "MatMul" and (softmax := made_by("Softmax", first)):
            scores, *scale = (made_by("Mul", softmax["inputs"][0]) or softmax)["inputs"]
            product = kept.pop(scores)
            inputs = [*product["inputs"], *rest, *scale]
            node = product | {"op": "Attention", "inputs": inputs, "output": node["output"]}
        kept[node["output"]] = node
    return list(kept.values())


def _evaluate(nodes: list[Node], values: dict[str, Any]) -> dict[str, Any]:
    """`values` itself is left alone, so a captured graph's inputs stay where they are."""
    made: dict[str, Any] = {}
    for node in nodes:
        operands = [made[name] if name in made else values.get(name) for name in node["inputs"]]
        made[node["output"]] = _OPERATORS[node["op"]](node, *operands)
    return made


class Peer:
    """At our precision, with batch normalisation folded, cuDNN's fastest algorithms, and both layouts."""

    def __init__(self, folder: Path, precision: str, device: str = "cuda") -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise NotImplementedError("this PyTorch has no CUDA")
        arrays = read_arrays(folder / "constants.npz") | read_arrays(folder / "inputs-0.npz")
        self._nodes = _as_modules(json.loads((folder / "nodes.json").read_text(encoding="utf-8")), arrays)
        if unknown := {node["op"] for node in self._nodes}.difference(_OPERATORS):
            raise NotImplementedError(f"there is no PyTorch form here of {', '.join(sorted(unknown))}")
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        self._device = device
        bounds = {x for node in self._nodes if node["op"] == "Slice" for x in node["inputs"][1:]}
        self._values = {}
        images = any(node["op"] == "Conv" for node in self._nodes)
        for layout, form in list(_LAYOUTS.items())[: 1 + images]:
            values: dict[str, Any] = {}
            for name, array in arrays.items():
                tensor = torch.from_numpy(array).to(device)
                tensor = tensor.half() if precision == "float16" and tensor.is_floating_point() else tensor
                tensor = tensor.contiguous(memory_format=form) if array.ndim == 4 else tensor
                values[name] = tensor if array.ndim and name not in bounds else array.tolist()
            self._values[layout] = values | _evaluate(self._nodes, values)

    def outputs(self, names: list[str]) -> Arrays:
        return {name: self._values["nchw"][name].float().cpu().numpy() for name in names}

    def run_on_device(self, model: Any, inputs: Arrays) -> Arrays:
        """Slicewright's `model`, on PyTorch's tensors."""
        outputs = model.run(
            {name: torch.from_numpy(array).to(self._device) for name, array in inputs.items()}
        )
        return {name: torch.from_dlpack(tensor).cpu().numpy() for name, tensor in outputs.items()}

    def pinned_copies(self, inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
        """A function that only moves that many bytes up, and then down."""
        up, down = ([torch.from_numpy(x).pin_memory() for x in side.values()] for side in (inputs, outputs))
        pairs = [*((host.cuda(), host) for host in up), *((host, host.cuda()) for host in down)]

        def copy() -> None:
            for target, source in pairs:
                target.copy_(source, non_blocking=True)
            torch.cuda.synchronize()

        return copy

    def timers(self, names: Collection[str] | None, repeats: int) -> dict[str, Callable[[], float]]:
        """For the nodes called `names`, or for all."""
        nodes = [node for node in self._nodes if names is None or node["name"] in names]
        timers = {}
        for layout, values in self._values.items() if nodes else ():
            run = partial(_repeat, nodes, values, repeats)
            timers[f"PyTorch eager/{layout}"] = partial(_seconds, run, repeats)
            timers[f"PyTorch graph/{layout}"] = partial(_seconds, _captured(run), repeats)
            if names is not None and nodes[0]["op"] == "Conv":
                bare = [nodes[0] | {"inputs": nodes[0]["inputs"][:2]}]
                run = partial(_repeat, bare, values, repeats)
                timers[f"cuDNN alone/{layout}"] = partial(_seconds, _captured(run), repeats)
        return timers


def _repeat(nodes: list[Node], values: dict[str, Any], repeats: int) -> None:
    for _ in range(repeats):
        _evaluate(nodes, values)


def _captured(run: Callable[[], None]) -> Callable[[], None]:
    # cuDNN's search and cuBLAS's set-up cannot be captured, so they happen first, on the same stream.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


def _seconds(run: Callable[[], None], repeats: int) -> float:
    before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    run()
    before.record()
    run()
    after.record()
    after.synchronize()
    return before.elapsed_time(after) / 1e3 / repeats
