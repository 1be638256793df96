from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from slicewright.pipeline.ir.memory import Block, assign_by_owner, assign_offsets, lifetimes
from slicewright.pipeline.ir.program import BufferView, LoweredUnit, Program, Step

lives = st.tuples(st.integers(0, 1000), st.integers(0, 9), st.integers(0, 4))
blocks = st.lists(lives.map(lambda life: Block(life[0], life[1], life[1] + life[2])), max_size=12)


@given(blocks, st.sampled_from([1, 2, 8]))
def test_blocks_that_live_together_do_not_overlap(blocks, threads):
    named = dict(enumerate(blocks))
    arena = assign_offsets(named, 64) if threads == 1 else assign_by_owner(named, 64, threads)
    placed = [(arena.offsets[name], block) for name, block in named.items()]
    assert all(offset % 64 == 0 and offset + block.size <= arena.size for offset, block in placed)
    for (i, a), (j, b) in combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(i, j) >= min(i + a.size, j + b.size)


def test_two_threads_keep_their_halves_of_a_reused_place():
    arena = assign_by_owner({"large": Block(1024, 0, 0), "small": Block(256, 1, 1)}, 64, threads=2)
    assert (arena.offsets["large"] + 512, arena.size) == (arena.offsets["small"] + 128, 1024)


def test_a_tensor_lives_until_its_last_reader_even_if_that_runs_elsewhere():
    x, a, b, y = tensors = [BufferView.temporary(8) for _ in range(4)]
    units = [
        LoweredUnit(["x"], ["b"], [Step("first", None, (x, a)), Step("second", None, (a, b))]),
        LoweredUnit(["b"], ["y"], supported=False),
    ]
    program = Program(["x"], ["y"], dict(zip("xaby", tensors, strict=True)), units)

    def together(first, second, **options):
        one, other = (lifetimes(program, **options)[tensor.buffer] for tensor in (first, second))
        return one.first <= other.last and other.first <= one.last

    assert together(b, y) and together(a, b) and not together(a, y)
    assert not together(x, b) and together(x, b, keep_inputs=True)
