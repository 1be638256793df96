"""Makes a composite of attention: two products, and the softmax, masks and scales around them.

It runs while each layer is still one node. The composite's parts are then fused among themselves.
"""

from collections.abc import Iterator, Set
from dataclasses import replace

import tvm

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import make_composites, merge_layers
from slicewright.pipeline.passes.attention_scores import Scores, operands_of, regroups_batch, scalar, scaling
from slicewright.pipeline.passes.fuse_chains import merged_chains
from slicewright.pipeline.passes.fusing import MOST_NODES
from slicewright.schedules.composites import Attention, Matrices
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.workloads import MatMul, OperandTypes, Shape


def fuse_attention(module: tvm.IRModule, apart: Set[str] = frozenset()) -> tvm.IRModule:
    """The layers named in `apart` stay as they are."""
    model, taken = read_model(module), set[Layer]()
    merged, composites = dict[Layer, list[Layer]](), []
    for softmax in filter(_is_softmax, model.layers):
        match = _Match(model)
        workload = match.find(softmax)
        inside = [layer for layer in model.layers if layer in match.layers]
        if workload and taken.isdisjoint(inside) and apart.isdisjoint(layer.name for layer in inside):
            taken.update(inside)
            merged |= (chains := merged_chains(model, inside))
            parts = list(_after_merging(inside, chains))
            composites.append((match.renumbered(workload, parts), parts))
    return make_composites(merge_layers(module, merged), composites) if composites else module


def _is_softmax(layer: Layer) -> bool:
    if layer.ops != ["Softmax"]:
        return False
    (operation,) = layer.operations
    rank = len(operation.outputs[0].shape)
    return rank > 1 and operation["axes"] == (rank - 1,)


def _is_product(layer: Layer | None) -> bool:
    return layer is not None and isinstance(layer.workload, MatMul) and layer.workload.types == OperandTypes()


def _after_merging(layers: list[Layer], chains: dict[Layer, list[Layer]]) -> Iterator[Layer]:
    replaced = {layer for chain in chains.values() for layer in chain}
    by_last = {chain[-1]: new for new, chain in chains.items()}
    return (by_last.get(layer, layer) for layer in layers if layer in by_last or layer not in replaced)


class _Match:
    """Grows outwards from a softmax. Until `renumbered`, an operand's position is that in `_names`."""

    def __init__(self, model: ModelView) -> None:
        self._model = model
        self._names: list[str] = []
        self.layers: set[Layer] = set()

    def find(self, softmax: Layer) -> Attention | None:
        model = self._model
        path, after = self._path_from_product(softmax.inputs[0], softmax), self._path_to_product(softmax)
        if not path or not after:
            return None
        first, second = path[0], after[-1]
        self.layers.update(path, [softmax], after)
        guard = next((layer for layer in after if layer.ops == ["Where"]), None)
        scores = Scores(model, path, softmax, guard, self.layers, self._operand)
        queries, query_scale = self._factor(first, 0)
        keys, key_scale = self._factor(first, 1)
        values, _ = self._factor(second, 1, scaled=False)
        if (last := model.only_reader(second)) and regroups_batch(model, last):
            self.layers.add(last)
        keys = replace(keys, transposed=not keys.transposed)
        return scores.describe(Attention(queries, keys, values, query_scale * key_scale))

    def renumbered(self, workload: Attention, parts: list[Layer]) -> Attention:
        """With positions among the inputs of the composite of `parts`."""
        made = {name for part in parts for name in part.outputs}
        inputs = list(dict.fromkeys(name for part in parts for name in part.inputs if name not in made))

        def moved(operand: Matrices) -> Matrices:
            return replace(operand, position=inputs.index(self._names[operand.position]))

        return replace(
            workload,
            queries=moved(workload.queries),
            keys=moved(workload.keys),
            values=moved(workload.values),
            operands=tuple(moved(x) if isinstance(x, Matrices) else x for x in workload.operands),
        )

    def _operand(self, name: str, batch: Shape) -> Matrices:
        self._names.append(name)
        return Matrices(len(self._names) - 1, batch)

    def _own_maker(self, name: str, reader: Layer) -> Layer | None:
        return self._model.makers.get(name) if self._model.readers[name] == {reader} else None

    def _path_from_product(self, name: str, reader: Layer, most: int = MOST_NODES) -> list[Layer]:
        """The first product, and the layers that turn its scores into `name`. Empty if there is none."""
        model, layer = self._model, self._own_maker(name, reader)
        if layer is None or most == 0:
            return []
        if _is_product(layer):
            return [layer]
        if regroups_batch(model, layer):
            sources = list(layer.inputs)
        else:
            elementwise = len(layer.ops) == 1 and layer.ops[0] in ELEMENTWISE
            sources = [x for x in layer.inputs if elementwise and model.types[x] == model.types[name]]
        paths = (self._path_from_product(source, layer, most - 1) for source in sources)
        return next(([*path, layer] for path in paths if path), [])

    def _path_to_product(self, softmax: Layer) -> list[Layer]:
        """The second product comes last, after any Where that turns some queries' weights into 0."""
        model, (name,), path = self._model, softmax.outputs, list[Layer]()
        readers = model.readers[name]
        if guard := next((layer for layer in readers if layer and layer.ops == ["Where"]), None):
            condition, zero, weights = operands_of(guard)
            test = self._own_maker(condition, guard)
            path = [test, guard] if test and test.ops == ["IsNaN"] and test.inputs == (name,) else [guard]
            by_query = len(path) == 2 or model.types[condition].shape[-1:] in ((), (1,))
            if weights != name or scalar(model, zero) != 0 or not by_query or readers != set(path):
                return []
            if model.types[guard.outputs[0]] != model.types[name]:
                return []
        last = path[-1] if path else softmax
        while (reader := model.only_reader(last)) and regroups_batch(model, reader):
            path.append(last := reader)
        if not reader or not _is_product(reader) or reader.inputs[1] == last.outputs[0]:
            return []
        same_batch = model.types[reader.outputs[0]].shape[:-1] == model.types[last.outputs[0]].shape[:-1]
        return [*path, reader] if same_batch else []

    def _factor(self, product: Layer, side: int, scaled: bool = True) -> tuple[Matrices, float]:
        """A product's operand before it is scaled, transposed or repeated for a group, and that scale."""
        model, name, reader = self._model, product.inputs[side], product
        batch, transposed, scale = model.types[product.outputs[0]].shape[:-2], False, 1.0
        while (layer := self._own_maker(name, reader)) and layer.ops and reader.inputs.count(name) == 1:
            shape, source = model.types[name].shape, layer.inputs[0]
            swap = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
            if scaled and (found := scaling(model, layer)):
                source, scale = found[0], scale * found[1]
            elif layer.ops == ["Transpose"] and layer.operations[0]["perm"] == swap:
                transposed = not transposed
            elif regroups_batch(model, layer) and shape[:-2] == batch:
                batch = model.types[source].shape[:-2]
            elif layer.ops != ["Expand"] or model.types[source].shape[-2:] != shape[-2:]:
                break
            self.layers.add(reader := layer)
            name = source
        return replace(self._operand(name, batch), transposed=transposed), scale
