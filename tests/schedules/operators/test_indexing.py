import numpy as np
import pytest
from support.operators import Case, Known, Node, check, rand, run_generic

X = rand(3, 19, 5, 21)


def indices(extent, *shape, dtype="int64"):
    return np.asarray(np.random.default_rng(0).integers(-extent, extent, shape)).astype(dtype)


def test_gather():
    check(
        Node("Gather", X, indices(3, 2, 4)),
        Node("Gather", X, indices(19, 23, dtype="int32"), axis=1),
        Node("Gather", X, Known(indices(21)), axis=-1),
        Node("Gather", Node("Relu", rand(9, dtype="int32")), indices(9, 20)),
        tolerance=0,
    )


def test_gather_elements_and_nd():
    check(
        Node("GatherElements", X, indices(5, 2, 19, 7, 20), axis=2),
        Node("GatherND", X, indices(3, 4, 2)),
        Node("GatherND", X, indices(5, 3, 18, 3), batch_dims=1),
        tolerance=0,
    )


def test_embeddings_fuse_with_their_normalisation():
    words = Node("Gather", Known(rand(50, 40)), indices(50, 2, 7))
    check(Node("LayerNormalization", Node("Add", words, rand(7, 40)), Known(rand(40))))


@pytest.mark.parametrize(
    ("op", "shape"), [("Gather", (20,)), ("GatherElements", (2, 20)), ("GatherND", (9, 2))]
)
@pytest.mark.parametrize("bad", [20, -21, 2**32 + 1])
def test_an_index_out_of_range_is_reported(op, shape, bad):
    generic, (data, given), _ = Case(Node(op, rand(20, 20), indices(20, *shape))).prepare()
    given.flat[-2] = bad
    with pytest.raises(IndexError):
        run_generic(generic, [data, given])


def test_triangles():
    check(
        Node("Trilu", X), Node("Trilu", rand(9, 20, dtype="bool"), Known(np.int64(-2)), upper=0), tolerance=0
    )


def test_one_hot_ignores_an_index_out_of_range():
    check(
        Node("OneHot", indices(25, 4, 9), Known(np.int64(19)), rand(2)),
        Node("OneHot", indices(5, 3, 18), Known(np.int64(4)), Known(np.array([7, -1])), axis=1),
        Node("OneHot", np.array([1, 1.5, -1, -0.5, 9], np.float32), Known(np.float32(3)), rand(2), axis=0),
        tolerance=0,
    )
