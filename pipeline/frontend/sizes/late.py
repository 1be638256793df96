"""Sizes that depend on data. Each is a symbol that is read from what ONNX Runtime makes, during a request."""

from dataclasses import replace

from onnx import helper

from slicewright.pipeline.frontend.evaluate import is_plain
from slicewright.pipeline.frontend.sizes.equations import settled
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.open_sizes import Source
from slicewright.schedules.sizes import LARGEST, Symbol, symbols_in
from slicewright.schedules.sizes.algebra import of_atom
from slicewright.schedules.workloads import TensorType

_TYPICAL = 16


def name_late_sizes(graph: Graph, node: Node) -> None:
    """Gives a shape to each output of known rank that lacks one, so that our kernels can read it."""
    for name in node.outputs:
        tensor = graph.open_types[name].tensor_type if name in graph.open_types else None
        if tensor is None or not tensor.elem_type or not tensor.HasField("shape"):
            continue
        if is_plain(dtype := helper.tensor_dtype_to_np_dtype(tensor.elem_type)):
            known = enumerate(graph.extents(tensor.shape, node))
            shape = tuple(_symbol(graph, name, axis) if extent is None else extent for axis, extent in known)
            graph.types[name] = TensorType(settled(graph, shape), dtype.name)
            graph.sizes.unchecked.add(name)
            del graph.open_types[name]


def _symbol(graph: Graph, tensor: str, axis: int) -> int:
    sources = graph.sizes.sources
    source = next((x for x in sources if (x.tensor, x.axis) == (tensor, axis)), None)
    if source is None:
        symbol = Symbol(len(sources), 0, LARGEST, _TYPICAL)
        sources.append(source := Source(symbol, f"{tensor}[{axis}]", tensor, axis, late=True))
    return of_atom(source.symbol)


def late_tensors_in(graph: Graph, value: object) -> set[str]:
    """Those whose shapes tell the late sizes in `value`."""
    sources = (graph.sizes.sources[symbol.number] for symbol in symbols_in(value))
    return {source.tensor for source in sources if source.late}


def rename_tensors(graph: Graph, renamed: dict[str, str]) -> None:
    sizes = graph.sizes
    sizes.sources = [replace(x, tensor=renamed.get(x.tensor, x.tensor)) for x in sizes.sources]
    sizes.unchecked = {renamed.get(name, name) for name in sizes.unchecked}
