from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from slicewright.pipeline.passes.plan_memory import Block, assign_by_owner, assign_offsets

lives = st.tuples(st.integers(0, 1000), st.integers(0, 9), st.integers(0, 4))
blocks = st.lists(lives.map(lambda life: Block(life[0], life[1], life[1] + life[2])), max_size=12)


@given(blocks, st.sampled_from([1, 2, 8]))
def test_blocks_that_live_together_do_not_overlap(blocks, threads):
    offsets, size = assign_offsets(blocks, 64) if threads == 1 else assign_by_owner(blocks, 64, threads)
    placed = list(zip(offsets, blocks, strict=True))
    assert all(offset % 64 == 0 and offset + block.size <= size for offset, block in placed)
    for (i, a), (j, b) in combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(i, j) >= min(i + a.size, j + b.size)


def test_two_threads_keep_their_halves_of_a_reused_place():
    (large, small), size = assign_by_owner([Block(1024, 0, 0), Block(256, 1, 1)], 64, threads=2)
    assert (large + 512, size) == (small + 128, 1024)
