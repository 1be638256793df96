import numpy as np
import pytest
from support.operators import Case, Node, assert_same, check, rand, run_generic

X = rand(2, 3, 5, 8)
GRID = rand(2, 3, 17, 2) * np.float32(1.5)
GRID[0, 0, :9, 0] = np.arange(-4, 5) / 4  # the edges, and ties between two pixels


def test_layouts():
    check(Node("GridSample", rand(2, 17, 5, 8), GRID), tolerance=1e-5)


@pytest.mark.parametrize(
    ("mode", "padding", "corners", "rank"),
    [
        ("nearest", "zeros", 0, 4),
        ("nearest", "reflection", 1, 5),
        ("linear", "border", 1, 4),
        ("linear", "reflection", 0, 5),
        ("cubic", "reflection", 1, 4),
    ],
)
def test_modes(mode, padding, corners, rank):
    operands = (X, GRID) if rank == 4 else (rand(1, 2, 2, 4, 3), rand(1, 2, 1, 5, 3))
    node = Node("GridSample", *operands, mode=mode, padding_mode=padding, align_corners=corners)
    generic, arrays, expected = Case(node).prepare()
    assert_same(run_generic(generic, arrays), expected, 1e-5)


def test_wild_coordinates_read_nothing_outside():
    generic, _, _ = Case(Node("GridSample", X, GRID)).prepare()
    grid = GRID.copy()
    grid[0, 0, :4, 0] = 1e30, -np.inf, np.inf, np.nan
    (result,) = run_generic(generic, [np.full_like(X, np.inf), grid])
    assert (result[0, :, 0, :3] == 0).all()
