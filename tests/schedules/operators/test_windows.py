import pytest
from support.operators import Known, Node, check, is_native, rand

VOLUME = {"kernel_shape": [2, 3, 3], "strides": [1, 2, 2], "pads": [0, 1, 1, 1, 1, 0]}


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_of_volumes(op):
    check(Node(op, rand(1, 5, 4, 7, 9), dilations=[2, 1, 1], **VOLUME))


@pytest.mark.parametrize("padding", [0, 1])
def test_a_window_that_overhangs_its_padding(padding):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "dilations": [1, 2]}
    check(Node("AveragePool", rand(2, 5, 6, 8), count_include_pad=padding, **window))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_max_pool_of_bytes(dtype):
    check(Node("MaxPool", rand(1, 19, 9, dtype=dtype), kernel_shape=[3], pads=[1, 2]))


@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        ((4, 4), {"strides": [2, 2], "pads": [1] * 4}),
        ((2, 3), {"strides": [3, 2], "dilations": [1, 2], "pads": [0, 3, 1, 0], "output_padding": [2, 1]}),
    ],
)
def test_depthwise_transposed_convolution(size, attributes):
    operands = rand(2, 19, 4, 5), Known(rand(19, 1, *size)), Known(rand(19))
    check(Node("ConvTranspose", *operands, group=19, **attributes))


def test_other_groups_and_pooling_indices_are_not_native():
    assert not is_native(Node("ConvTranspose", rand(1, 4, 3, 3), Known(rand(4, 2, 2, 2)), group=2))
    assert not is_native(Node("MaxPool", rand(1, 2, 4, 4), kernel_shape=[2, 2], outputs=2))
