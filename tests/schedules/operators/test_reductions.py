import numpy as np
import pytest
from support.operators import Case, Known, Node, check, floats, ints, make_kernel, rand, run_generic

X = rand(2, 19, 5, 37)
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]


def test_every_reduction():
    logs = Node("ReduceLogSum", np.abs(X), ints(1))
    check(*(Node(f"Reduce{name}", X, ints(1)) for name in REDUCTIONS), logs, tolerance=1e-5)


@pytest.mark.parametrize("axes", [(0,), (2, 3), (-1, 1), (0, 1, 2, 3)])
def test_any_axes(axes):
    check(Node("ReduceMean", X, ints(*axes), keepdims=0), Node("ReduceMin", X, ints(*axes)))


def test_axes_left_out_or_of_one_element():
    x = rand(3, 1, 5)
    check(Node("ReduceMax", x), Node("ReduceSum", x, noop_with_empty_axes=1), Node("ReduceL2", x, ints(1)))
    check(Node("ReduceSum", x, axes=[0, 2]), Node("GlobalAveragePool", x), Node("GlobalMaxPool", x), opset=11)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_other_types(dtype):
    x = rand(3, 21, 2, dtype=dtype)
    check(*(Node(op, x, ints(1)) for op in ["ReduceSum", "ReduceMax"]), Node("ArgMin", x, axis=1))


def test_log_sum_exp_of_huge_and_infinite_values():
    x = np.float32([[1000, 999, -1000], [-np.inf, -np.inf, -np.inf], [-np.inf, 1, 2], [np.inf, 1, 2]])
    generic, arrays, _ = Case(Node("ReduceLogSumExp", x, ints(1), keepdims=0)).prepare()
    np.testing.assert_allclose(run_generic(generic, arrays)[0], np.logaddexp.reduce(x, axis=1), rtol=1e-6)


def test_a_long_sum_is_accurate_and_parallel():
    generic, arrays, _ = Case(Node("ReduceSum", np.full((1, 2_000_000), 0.1, np.float32))).prepare()
    np.testing.assert_allclose(run_generic(generic, arrays)[0], 200_000, rtol=2e-6)
    assert make_kernel(generic).stages()[0].tasks > 1


@pytest.mark.parametrize("last", [0, 1])
def test_arg_breaks_ties(last):
    x = np.round(X)
    check(
        Node("ArgMax", x, axis=1, select_last_index=last),
        Node("ArgMin", x, axis=-1, keepdims=0, select_last_index=last),
    )


def test_arg_stays_in_range_with_nan():
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [np.nan] * 3, [-np.inf] * 3])
    check(Node("ArgMax", x, axis=1), Node("ArgMin", x, axis=1))


def test_reductions_among_other_operators():
    centred = Node("Sub", X, Node("ReduceMean", X, ints(-1)))
    spread = Node("Sqrt", Node("ReduceMean", Node("Pow", centred, floats(2)), ints(-1)))
    joined = Node("Concat", Node("Div", centred, spread), X, axis=1)
    check(Node("Transpose", Node("ReduceMax", joined, ints(1), keepdims=0)))


def test_hardmax_and_products_with_a_vector():
    vectors = [
        Node("MatMul", X, rand(37)),
        Node("MatMul", rand(5), X),
        Node("MatMul", rand(9), rand(9, seed=1)),
    ]
    check(Node("Hardmax", np.round(X), axis=1), *vectors, tolerance=1e-5)


def test_running_sums():
    forward = Node("CumSum", rand(2, 37, dtype="int64"), Known(np.int64(1)))
    check(forward, Node("CumSum", rand(9, 20), Known(np.int32(0)), exclusive=1, reverse=1))
