"""Measures a model with open sizes at a few smaller and larger requests than the typical one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from slicewright.pipeline.planning.profile import ProcessorProfile, SizePoint
from slicewright.pipeline.profiling.statistics import repeat
from slicewright.pipeline.profiling.timer import ModelTimer, own_slices
from slicewright.pipeline.runtime.inputs import InputError, Tensors
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.targets.processor import Processor

_SECONDS = 0.1  # for each size on each processor


def measure_by_size(
    timer: ModelTimer, entries: Sequence[ProcessorProfile], progress: Callable[[str], None]
) -> list[SizePoint]:
    """The typical size comes first. One at which the resized inputs are not valid is left out."""
    sizes, measured = timer.variant.variant.sizes, {entry.name: entry for entry in entries if entry.levels}
    if sizes is None or not sizes.profiled or not measured:
        return []
    progress(f"Measuring {len(sizes.profiled)} more sizes")
    usual = {name: [time or 0.0 for time in x.levels[x.current].seconds] for name, x in measured.items()}
    points, typical_inputs = list[SizePoint](), timer.inputs
    for symbols in [sizes.typical, *sizes.profiled]:
        values = sizes.evaluate(symbols)
        point = SizePoint(
            sizes={
                x.name: n
                for x, n in zip(sizes.symbols, symbols, strict=True)
                if x.tensor in timer.variant.inputs
            },
            typical=not points,
            unit_work=[values[slot] for slot in sizes.unit_work],
            tensor_bytes=sizes.tensor_bytes(values, [*timer.variant.inputs, *timer.variant.makers]),
            seconds=usual,
        )
        timer.inputs = resized(timer.variant, typical_inputs, symbols)
        try:
            if points:
                guess = np.divide(point.unit_work, np.maximum(points[0].unit_work, 1))
                times = {
                    x.name: _time(timer, x, measured[x.name], guess * usual[x.name]) for x in timer.processors
                }
                point = point.model_copy(update={"seconds": times})
            points.append(point)
        except InputError:
            continue
        finally:
            timer.inputs = typical_inputs
    return points


def resized(
    variant: LoadedVariant, inputs: Mapping[str, Any], symbols: Sequence[int] | None = None
) -> Tensors:
    """The inputs with their values repeated or cut to these sizes, or else to the typical ones."""
    if (sizes := variant.variant.sizes) is None:
        return dict(inputs)
    values = sizes.evaluate(symbols or sizes.typical)
    return {
        name: np.resize(x, [values[slot] for slot in sizes.types[name].shape]) if name in sizes.types else x
        for name, x in inputs.items()
    }


def _time(timer: ModelTimer, processor: Processor, entry: ProcessorProfile, guess: np.ndarray) -> list[float]:
    """ONNX Runtime is timed by whole slices, whose time is shared out among the units as in `guess`."""
    route, by_unit = timer.route(processor), processor if KINDS[processor.kind].has_our_kernels else None
    runs = repeat(partial(timer.time_run, route, by_unit), _SECONDS, least=2)
    own = own_slices(route, processor)
    total = min(run.slices[own].sum() for run in runs)
    shares = np.min([run.units for run in runs], axis=0) if by_unit else guess
    shares = np.maximum(shares, 1e-9) * np.array(timer.able[processor.name])
    return (shares * max(total - len(own) * entry.slice_seconds, 0.1 * total) / shares.sum()).tolist()
