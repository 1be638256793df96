"""The error of each t against float64, beside the estimate that decides whether it is eligible."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from rich.table import Table

from slicewright.pipeline.standalone.kernel import new_array, one_processor
from slicewright.pipeline.standalone.search import KernelSearch
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.transforms import LARGEST_TILE

BATCH, CHANNELS, SIDE = 4, 64, 40


def measure() -> Table:
    passes = ("forward", "backward-data", "backward-weights")
    table = Table("filter", "t", *(f"{one}: measured (estimated)" for one in passes), box=None)
    for r in (3, 5):
        shapes, pad = ((BATCH, CHANNELS, SIDE, SIDE), (CHANNELS, CHANNELS, r, r)), (r // 2, r // 2)
        columns = [_errors(KernelLayer(*shapes, pad, direction)) for direction in passes]
        for t in range(r + 1, LARGEST_TILE + 1):
            table.add_row(f"{r}x{r}", str(t), *(column[t] for column in columns))
    return table


def _errors(case: KernelLayer) -> dict[int, str]:
    """For square tiles, on normally distributed operands."""
    search, generator = KernelSearch(case, one_processor("cpu")), np.random.default_rng(0)
    arrays = [new_array(argument.view) for argument in case.arguments]
    for array in arrays:
        array[...] = generator.standard_normal(array.shape)
    exact, cells = _exact(case, *arrays[:2]), {}
    for option in search.candidates:
        if option.t == option.parameters["height"] and option.t not in cells and option.g <= option.capacity:
            search.open(option)(arrays)
            error = np.abs(arrays[2] - exact).max() / np.abs(exact).max()
            cells[option.t] = f"{error:.1e} ({option.error:.1e}{'' if option.eligible else ', ruled out'})"
    return cells


def _exact(case: KernelLayer, image: np.ndarray, other: np.ndarray) -> np.ndarray:
    padded = np.pad(image.astype(np.float64), [(0, 0), (0, 0), case.pad, case.pad])
    windows = sliding_window_view(padded, case.size, axis=(2, 3))
    if case.direction == "backward-weights":
        return np.einsum("nchwrs,nkhw->kcrs", windows, other, optimize=True)
    filters = other if case.direction == "forward" else other[:, :, ::-1, ::-1].swapaxes(0, 1)
    return np.einsum("nchwrs,kcrs->nkhw", windows, filters, optimize=True)
