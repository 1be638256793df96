import numpy as np
import pytest
from support.gpu import needs_opencl, run_kernel
from support.gpu_layers import view_of, windows
from support.models import normal

from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.spec import opencl_spec
from slicewright.schedules.workloads import Pool, Window


@needs_opencl
@pytest.mark.parametrize(
    ("mode", "shape", "window"),
    [
        ("max", (2, 8, 9, 7), Window((3, 3), (2, 2), pads=(1, 1, 1, 1))),
        ("max", (1, 3, 20, 21), Window((19, 20))),
        ("mean", (1, 5, 8, 9), Window((3, 2), (1, 2), (2, 1), (2, 1, 1, 0))),
        ("mean", (2, 12, 15, 15), Window((15, 15))),
        ("padded_mean", (1, 4, 6, 6), Window((3, 3), pads=(1, 0, 2, 1))),
    ],
)
def test_pooling_keeps_a_nan(mode, shape, window):
    x = normal(*shape) - 3
    x[0, 1, 2, 3] = np.nan
    total = sum(windows(x, window).values())
    expected = {
        "max": np.max(list(windows(x, window, -np.inf).values()), axis=0),
        "mean": total / sum(windows(np.ones(shape), window).values()),
        "padded_mean": total / np.prod(window.size),
    }[mode]
    views = [view_of(shape)], [view_of(expected.shape)]
    kernel = choose_kernel(Pool(shape, expected.shape, window, mode), *views, opencl_spec()).kernel
    np.testing.assert_allclose(run_kernel(kernel, [(x, views[0][0])], views[1])[0], expected, rtol=2e-6)
