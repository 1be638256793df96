import numpy as np
import pytest
from support.operators import Case, Known, Node, check, make_kernel, rand, run_generic

X = rand(2, 12, 5, 37) * 3


def parameters(*shape):
    return Known(rand(*shape, seed=1)), Known(rand(*shape, seed=2))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(axis):
    check(Node("Softmax", X * 20, axis=axis), Node("LogSoftmax", X, axis=axis))


def test_softmax_before_opset_13_takes_all_later_axes():
    check(Node("Softmax", X, axis=2), Node("LogSoftmax", X), opset=11)


def test_softmax_with_masks_and_nan():
    mask = np.where(rand(2, 1, 1, 37, dtype="bool"), np.float32(-np.inf), np.float32(0))
    x = X.copy()
    x[0, 0, 0, 3], x[0, 0, 1] = np.nan, np.finfo(np.float32).min
    check(Node("Softmax", Node("Add", x, mask)))


def test_softmax_of_rows_too_long_to_keep_and_of_one_element():
    check(Node("Softmax", rand(3, 9001)), Node("Softmax", rand(20, 1)))


def test_layer_normalization_takes_the_residual_into_one_stage():
    result = Node("LayerNormalization", Node("Add", X, rand(*X.shape, seed=1)), *parameters(37), epsilon=1e-3)
    check(result)
    assert len(make_kernel(Case(result).prepare()[0]).stages()) == 1


def test_layer_normalization_with_statistics_and_no_bias():
    result = Node("LayerNormalization", X, Known(rand(5, 37)), axis=2, outputs=3)
    check(result[0], result[1], result[2])


def test_a_large_mean_does_not_cancel():
    x = rand(4, 384) + 1000
    generic, arrays, _ = Case(Node("LayerNormalization", x, Known(np.ones(384, np.float32)))).prepare()
    centred = x - x.mean(axis=1, keepdims=True, dtype=np.float64)
    expected = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(run_generic(generic, arrays)[0], expected, atol=2e-4)


def test_rms_and_lp_normalization():
    x = X.copy()
    x[0, :, 0] = 0
    lp = [Node("LpNormalization", x, axis=1, p=p) for p in (1, 2)]
    check(Node("RMSNormalization", x, Known(rand(37))), *lp, opset=23)


def test_instance_and_group_normalization():
    check(Node("InstanceNormalization", X, *parameters(12)), tolerance=5e-6)
    check(Node("GroupNormalization", X, *parameters(12), num_groups=3), tolerance=5e-6)


@pytest.mark.parametrize(("size", "beta"), [(5, 0.75), (3, 0.6)])
def test_local_response(size, beta):
    nodes = [Node("LRN", x, size=size, alpha=0.1, beta=beta, bias=2.0) for x in (X, rand(1, 2, 3, 3))]
    check(*nodes)
