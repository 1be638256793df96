import numpy as np
import pytest
from support.operators import ISAS, Case, Known, Node, assert_same, check, ints, is_native, rand, run_generic

X = rand(2, 6, 5, 7)


def shuffle(x, groups, channels, side):
    split = Node("Reshape", x, ints(1, groups, channels // groups, side, side))
    return Node("Reshape", Node("Transpose", split, perm=[0, 2, 1, 3, 4]), ints(1, channels, side, side))


CASES = {
    "flatten": Node("Flatten", X),
    "squeeze": Node("Squeeze", Node("Unsqueeze", X, ints(0, 3)), ints(0)),
    "uneven reshape": Node("Reshape", Node("Transpose", rand(3, 37, 41)), ints(37, 3, 41)),
    "scalar": Node("Identity", rand()),
    "transpose": Node("Transpose", rand(2, 19, 3, 35), perm=[0, 3, 2, 1]),
    "slice": Node("Slice", X, ints(1, -2, 99), ints(99, -99, 0), ints(1, 2, -1), ints(2, -1, -3)),
    "slice back from before the start": Node("Slice", X, ints(-99), ints(-99), ints(1), ints(-1)),
    "focus": Node("Slice", rand(1, 3, 40, 40), ints(1, 0), ints(40, 40), ints(2, 3), ints(2, 2)),
    "concat": Node("Concat", X, rand(2, 1, 5, 7), rand(2, 0, 5, 7), rand(2, 19, 5, 7), axis=-3),
    "concat of bool": Node("Concat", rand(3, 20, dtype="bool"), rand(3, 5, dtype="bool"), axis=1),
    "expand": Node("Expand", rand(6, 1, 1, dtype="int64"), ints(2, 1, 5, 7)),
    "tile": Node("Tile", X, ints(1, 3, 2, 1)),
    "depth to space": Node("DepthToSpace", rand(1, 12, 5, 17), blocksize=2),
    "pixel shuffle": Node("DepthToSpace", rand(1, 72, 3, 5), blocksize=3, mode="CRD"),
    "space to depth": Node("SpaceToDepth", rand(1, 3, 8, 36), blocksize=2),
    "crop and pad": Node("Pad", X, ints(-1, 2, 3, -2), Known(np.float32(-np.inf)), ints(1, -1)),
    "shuffle of 3": shuffle(rand(1, 60, 3, 3), 3, 60, 3),
    "shuffle of 20": shuffle(rand(1, 60, 3, 3), 20, 60, 3),
    "shuffle and odd slice": Node(
        "Slice",
        shuffle(Node("Concat", rand(1, 37, 3, 3), rand(1, 37, 3, 3, seed=1), axis=1), 2, 74, 3),
        *(ints(37), ints(74), ints(1)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_moves_exactly(name):
    check(CASES[name], tolerance=0)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    check(Node("Pad", X, ints(0, 1, 2, 3, 0, 0, 1, 4), mode=mode), tolerance=0)


def test_old_opsets_give_settings_as_attributes():
    cut = Node("Slice", X, starts=[1], ends=[-1], axes=[2])
    check(Node("Pad", cut, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5), opset=9)


def test_split_has_several_outputs():
    split = Node("Split", X, axis=-1, num_outputs=3, outputs=3)
    check(split[2], split[0], Node("Relu", split[1]))


@pytest.mark.parametrize("isa", ISAS, ids=lambda isa: isa.name)
@pytest.mark.parametrize("shape", [(1, 3, 9, 11), (2, 37, 6, 7), (1, 70, 1, 3), (1, 20, 64, 65)])
def test_layout_conversion(shape, isa):
    generic, arrays, expected = Case(Node("Identity", rand(*shape))).prepare()
    for layouts in [("dense", "last"), ("dense", "gapped"), ("last", "dense")]:
        assert_same(run_generic(generic, arrays, layouts, isa), expected, 0)


def test_settings_known_only_at_run_time_are_not_native():
    assert not is_native(Node("Slice", X, np.array([0]), ints(1)))
    assert not is_native(Node("Pad", X, ints(*[1] * 8), np.array(2, np.float32)))
