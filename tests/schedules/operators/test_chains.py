"""Random chains of operators in one kernel, with random layouts, against ONNX Runtime."""

import math
import random

import numpy as np
import pytest
from onnx import TensorProto
from support.kernels import run_kernel
from support.operators import ISAS, Case, Node, assert_same, floats, ints, rand

from slicewright.schedules.cpu.generic import generic_kernel, order
from slicewright.schedules.workloads import TensorType, View
from slicewright.targets.cpu import CpuSpec

EXTENTS = [1, 2, 2, 3, 4, 6, 8, 12, 17, 36]


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([n for n in range(1, 40) if size % n == 0]))
        size //= shape[-1]
    return [*shape, size]


def random_step(rng, x, shape):
    axis = rng.randrange(len(shape))
    extent, step = shape[axis], rng.choice([1, 1, 2, 3, -1, -2])
    other = rand(*shape[:axis], rng.choice([extent, 1, 5]), *shape[axis + 1 :])
    margins = ints(rng.randrange(min(extent, 4)), rng.randrange(min(extent, 4)))
    return rng.choice(
        [
            Node("Reshape", x, ints(*random_shape(rng, math.prod(shape)))),
            Node("Reshape", x, ints(*random_shape(rng, math.prod(shape)))),
            Node("Transpose", x, perm=rng.sample(range(len(shape)), len(shape))),
            Node("Slice", x, ints(rng.randrange(extent)), ints(step * 10**6), ints(axis), ints(step)),
            Node("Concat", *rng.sample([x, other], 2), axis=axis),
            Node("Pad", x, margins, None, ints(axis), mode=rng.choice(["constant", "edge", "reflect"])),
            Node("Tile", x, ints(*(1 + (a == axis) for a in range(len(shape))))),
            Node("Add", x, rand(*(rng.choice([1, n]) for n in shape))),
            Node("Sub", x, Node("ReduceMean", x, ints(axis))),
            Node("ReduceMax", x, ints(*{axis, rng.randrange(len(shape))})),
            Node("Softmax", x, axis=axis),
            Node("LayerNormalization", x, rand(*shape[axis:]), axis=axis, epsilon=1.0),
            Node("Cast", Node("ArgMax", Node("Round", x), axis=axis), to=TensorProto.FLOAT),
            Node("Where", Node("Less", x, floats(0.25)), rand(shape[-1]), x),
            Node(
                "Gather", x, np.array([rng.randrange(extent) for _ in range(rng.choice(EXTENTS))]), axis=axis
            ),
            Node("Resize", x, None, floats(rng.choice([2, 3])), axes=[axis]),
        ]
    )


def random_view(rng, array):
    padded = tuple(extent + rng.choice([0, 0, 0, 1]) for extent in array.shape)
    order = rng.choice([None, rng.sample(range(array.ndim), array.ndim)])
    return View(array.shape, View.dense(TensorType(padded), order).strides, array.dtype.name)


@pytest.mark.parametrize("seed", range(40))
def test_random_chain(seed, monkeypatch):
    rng = random.Random(seed)
    for bound in ("_LEAST_WORK", "_MOST_WORK"):  # so that small tensors make many tasks too
        monkeypatch.setattr(order, bound, rng.choice([30, 1000, 100_000]))
    x = rand(*rng.choices(EXTENTS, k=rng.randint(1, 4)))
    expected = [x]
    for _ in range(rng.randint(1, 6)):
        x = random_step(rng, x, expected[0].shape)
        generic, arrays, expected = Case(x).prepare()
    inputs, output = tuple(random_view(rng, array) for array in arrays), random_view(rng, expected[0])
    spec = CpuSpec(rng.choice(ISAS), threads=rng.choice([1, 3]))
    kernel = generic_kernel(generic, inputs, (output,), spec)
    assert_same(
        run_kernel(kernel, spec.isa, list(zip(arrays, inputs, strict=True)), [output]), expected, 1e-5
    )
