"""A model whose requests may be merged along the first axis of every input and output."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral

from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.errors import SettingError
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant
from slicewright.pipeline.runtime.engine.work import Request
from slicewright.pipeline.runtime.engine.worker import Payload
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle

Shapes = Mapping[str, tuple[int, ...]]
Lookup = Callable[[Shapes], tuple[RegisteredVariant, ModelCosts] | None]  # None for shapes that it refuses

_REMEMBERED_SHAPES = 1024


class Batcher:
    """Sorts a model's requests into groups that can be merged."""

    def __init__(self, lookup: Lookup, most_rows: int, new_future: Callable[[], RequestFuture]) -> None:
        self._group = lru_cache(_REMEMBERED_SHAPES)(
            lambda row: _Group(dict(row), lookup, most_rows, new_future)
        )

    def mark(self, request: Request) -> None:
        inputs: Tensors | None = request.payload.inputs
        if inputs is None:  # they went straight to an idle processor
            return
        rows = {len(array) for array in inputs.values()}
        if len(rows) == 1 and 0 not in rows and request.progress.model.units:
            request.rows = rows.pop()
            request.batchable = self._group(tuple(sorted((name, x.shape[1:]) for name, x in inputs.items())))


class _Group:
    def __init__(
        self, row: Shapes, lookup: Lookup, most_rows: int, new_future: Callable[[], RequestFuture]
    ) -> None:
        self.most_rows = most_rows
        self._new_future = new_future
        self._find = lru_cache(None)(
            lambda rows: lookup({name: (rows, *shape) for name, shape in row.items()})
        )

    def costs(self, rows: int) -> ModelCosts | None:
        found = self._find(rows)
        return found[1] if found else None

    def join(self, members: Sequence[Request]) -> Payload:
        found = self._find(sum(member.rows for member in members))
        assert found is not None
        return Payload(found[0], None, self._new_future(), parts=[each.payload.inputs for each in members])


def check_batchable(name: str, bundle: LoadedBundle, max_batch: int) -> None:
    if not isinstance(max_batch, Integral) or max_batch < 1:
        raise SettingError(f"max_batch is a whole number of at least 1, not {max_batch!r}.")
    batches = set()
    for variant in bundle.variants:
        firsts = {
            tensor: known.shape[:1] if (known := variant.variant.declared(tensor)) else ()
            for tensor in (*variant.inputs, *variant.outputs)
        }
        batch = next(iter(firsts.values()))
        for tensor in (tensor for tensor, first in firsts.items() if not first or first != batch):
            raise SettingError(f"{name!r} is not batchable: the first axis of {tensor!r} is not the batch.")
        batches.add(batch[0])
    if len(batches) == 1 and type(batch[0]) is int:
        raise SettingError(
            f"{name!r} is not batchable: it was compiled only for a batch of {batch[0]}. "
            "Compile it with an open batch, or for several."
        )
