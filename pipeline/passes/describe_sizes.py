"""Describes a model's open sizes in the manifest's records."""

from collections.abc import Iterator, Sequence

from slicewright.pipeline.bundle.sizes_record import OpenType, RequirementRecord, SizesRecord, SymbolRecord
from slicewright.pipeline.frontend.limits import MAX_TENSOR_BYTES
from slicewright.pipeline.frontend.sizes.requests import requests_by_work
from slicewright.pipeline.ir.formulas import Formulas
from slicewright.pipeline.ir.open_sizes import Requirement
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.ir.work import unit_work
from slicewright.schedules.sizes import LARGEST, Size, is_open, surely, symbols_in


def describe_sizes(model: ModelView, names: Sequence[str]) -> SizesRecord | None:
    """`names` are those of the tensors that the manifest mentions."""
    sizes, constants = model.sizes, model.declarations.open_constants
    if not sizes.sources:
        return None
    formulas, types = Formulas(len(sizes.sources)), {}
    for name in (*(name for name in names if is_open(model.types.get(name))), *constants):
        tensor, values = model.types[name], tuple(constants[name].flat) if name in constants else None
        types[name] = OpenType(
            shape=formulas.slots(tensor.shape) if values is None else list(tensor.shape),
            dtype=tensor.dtype,
            symbols=_needed((tensor, values)),
            values=None if values is None else formulas.slots(values),
        )
    requirements = {
        (x.left, x.relation, x.right): x for x in reversed([*sizes.requirements, *_limits(model)])
    }
    checks = [
        RequirementRecord(
            left=formulas.slot(x.left),
            relation=x.relation,
            right=formulas.slot(x.right),
            cause=x.cause,
            symbols=_needed(x),
        )
        for x in reversed(requirements.values())
    ]
    symbols = [
        SymbolRecord(
            name=x.name,
            tensor=x.tensor,
            axis=x.axis,
            low=x.symbol.low,
            high=x.symbol.high,
            typical=x.symbol.typical,
        )
        for x in sizes.sources
    ]
    work = [unit_work(model, unit) for unit in model.units]
    return SizesRecord(
        symbols=symbols,
        requirements=checks,
        types=types,
        unit_work=formulas.slots(work),
        work=formulas.slot(sum(work)),
        profiled=requests_by_work(model.onnx_graph(), sum(work)),
        formulas=formulas.rows,  # last, as the others add to them
    )


def _limits(model: ModelView) -> Iterator[Requirement]:
    """Kernels rely on these, also for the tensors that fusion keeps out of memory."""
    types = {**model.declarations.types, **model.types}
    for tensor, name in {tensor: name for name, tensor in reversed(types.items())}.items():
        for axis, extent in enumerate(tensor.shape):
            cause = f"axis {axis} of tensor {name!r}"
            if isinstance(extent, Size) and not surely(extent >= 0):
                yield Requirement(extent, ">=", 0, cause)
            if isinstance(extent, Size) and not surely(extent <= LARGEST):
                yield Requirement(extent, "<=", LARGEST, cause)
        if isinstance(tensor.nbytes, Size) and not surely(tensor.nbytes <= MAX_TENSOR_BYTES):
            yield Requirement(tensor.nbytes, "<=", MAX_TENSOR_BYTES, f"tensor {name!r}, in bytes,")


def _needed(value: object) -> int:
    return max((symbol.number + 1 for symbol in symbols_in(value)), default=0)
