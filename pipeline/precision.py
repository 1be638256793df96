"""The precisions that a model can be compiled in, and how far from ONNX Runtime each may be."""

import math
from collections.abc import Sequence
from numbers import Real

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

# Each one's limit, as a share of the peak. That of int8 holds against the quantised model.
PRECISIONS = {"float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "int8": 1e-4}
_ROUNDING_KINDS = {"tf32": ("gpu",), "float16": ("gpu", "opencl")}  # the others compute in float32


def check_precision(precision: str | None, max_error: float | None) -> None:
    if precision is not None and precision not in list(PRECISIONS):
        raise SlicewrightError(f"--precision {precision!r} is not one of {', '.join(PRECISIONS)}.")
    if max_error is not None and not (isinstance(max_error, Real) and 0 < max_error < math.inf):
        raise SlicewrightError(
            f"--max-error is a share of the output's peak, above 0, such as 0.01. It cannot be {max_error!r}."
        )


def rounds(processor: Processor, precision: str) -> bool:
    """Whether its kind has kernels below float32 for that precision."""
    return processor.kind in _ROUNDING_KINDS.get(precision, ())


def error_limit(precision: str, processors: Sequence[Processor]) -> float:
    return PRECISIONS[precision if any(rounds(one, precision) for one in processors) else "float32"]
