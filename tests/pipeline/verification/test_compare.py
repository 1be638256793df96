"""What counts as the same result."""

import numpy as np
import pytest
from support.models import floats, ints

from slicewright.pipeline.verification.compare import compare

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("found", "expected", "passed"),
    [
        (floats(100, 0.009), floats(100, 0), True),
        (floats(100, 0.011), floats(100, 0), False),
        (floats(100, 0.9).astype("f2"), floats(100, 0).astype("f2"), True),
        (floats(100, 1.1).astype("f2"), floats(100, 0).astype("f2"), False),
        (floats(NAN, -INF, 1), floats(NAN, -INF, 1), True),
        (floats(INF, 2), floats(INF, 1), False),
        (floats(NAN, 1), floats(0, 1), False),
        (floats(0, 1), floats(NAN, 1), False),
        (floats(1e-9), floats(0), False),
        (ints(10**9 + 1), ints(10**9), False),
        (floats(1, 1), floats(1), False),
        (floats(1).astype("f8"), floats(1), False),
        (floats(), floats(), True),
        ([floats(1), floats(2)], [floats(1), floats(2)], True),
        ([floats(1)], [floats(1), floats(2)], False),
        ([{"cat": 0.2}], [{"cat": 0.3}], False),
    ],
)
def test_compare(found, expected, passed):
    assert compare({"y": found}, {"y": expected}).passed == passed


def test_the_worst_tensor_is_named_with_its_error():
    difference = compare({"a": floats(1), "b": floats(4, 1)}, {"a": floats(1), "b": floats(4, 0)})
    assert (difference.tensor, difference.error, difference.share) == ("b", 0.25, 0.5)
