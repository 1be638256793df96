"""The inline functions against float64, over the whole range of float32."""

import math

import numpy as np
import pytest
from support.operators import ISAS, run_generic

from slicewright.schedules.workloads import Generic, Operation, TensorType

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 88.72, 88.73, -103.9, 1e-45, 3.4e38, -3.4e38]
MAGNITUDES = np.arange(0, 0x7F800000, 20011, dtype=np.uint32).view(np.float32)
X = np.concatenate([SPECIAL, MAGNITUDES, -MAGNITUDES, np.linspace(-20, 20, 100_001)]).astype(np.float32)
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gated(x, opening):
    return np.where(opening == 0, 0, x * opening)


# The operator, its attributes, the truth, and the absolute error allowed besides 4 units in the last place.
FUNCTIONS = [
    ("Exp", {}, np.exp, 0),
    ("Log", {}, np.log, 0),
    ("Tanh", {}, np.tanh, 0),
    ("Erf", {}, erf, 0),
    ("Sin", {}, np.sin, 1e-14),
    ("Cos", {}, np.cos, 1e-14),
    ("Sigmoid", {}, sigmoid, 1e-37),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0), 1e-37),
    ("Elu", {"alpha": 1.0}, lambda x: np.where(x < 0, np.expm1(x), x), 0),
    ("Mish", {}, lambda x: gated(x, np.tanh(np.logaddexp(x, 0))), 1e-37),
    ("HardSwish", {}, lambda x: gated(x, np.clip(x / 6 + 0.5, 0, 1)), 1e-7),
    ("Gelu", {}, lambda x: gated(x, erfc(-x / math.sqrt(2)) / 2), 2e-7),
    (
        "Gelu",
        {"approximate": "tanh"},
        lambda x: gated(x, sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
        1e-7,
    ),
]


def run(op, attributes, *arrays, isa=ISAS[0], dtype="float32"):
    types = tuple(TensorType(array.shape, array.dtype.name) for array in arrays)
    result = TensorType(arrays[0].shape, dtype)
    operation = Operation(op, tuple(range(len(arrays))), (result,), tuple(attributes.items()))
    return run_generic(Generic(types, (operation,), (len(arrays),)), arrays, isa=isa)[0]


def assert_accurate(actual, truth, absolute):
    rounded = truth.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    ulp = np.spacing(np.minimum(np.abs(rounded[finite]), np.float32(2**127))).astype(np.float64)
    assert ((np.abs(actual[finite] - truth[finite]) - absolute) / ulp).max() <= 4


@pytest.mark.parametrize(("op", "attributes", "truth", "absolute"), FUNCTIONS, ids=[f[0] for f in FUNCTIONS])
@np.errstate(all="ignore")
def test_accuracy(op, attributes, truth, absolute):
    expected = truth(X.astype(np.float64))
    for isa in (ISAS[0], ISAS[-1]):  # with fused multiply-add, and without
        assert_accurate(run(op, attributes, X, isa=isa), expected, absolute)


@np.errstate(all="ignore")
def test_power():
    exponents = np.float32([*SPECIAL, 2, 3, -3, 0.5, 0.3, -2.7, 40.1, 1e9])
    x, y = (grid.ravel() for grid in np.meshgrid(np.concatenate([X[:13], X[::40]]), exponents))
    assert_accurate(run("Pow", {}, x, y), np.float_power(x, y), 0)


@np.errstate(all="ignore")
def test_float16_conversions_are_exact():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(run("Cast", {"source": "float16"}, halves), halves.astype(np.float32))
    ties = (halves[:-1].astype(np.float32) + halves[1:]) / 2
    x = np.concatenate([X, ties])
    np.testing.assert_array_equal(
        run("Cast", {"source": "float32"}, x, dtype="float16"), x.astype(np.float16)
    )
