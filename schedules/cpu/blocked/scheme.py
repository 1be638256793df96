"""The products that make up a matrix product whose operands are each cut into `side` x `side` blocks.

Blocks are numbered row by row. Strassen's scheme, in Winograd's form, needs 7 products where a plain cut in
halves needs 8. Each product starts from an earlier sum, so that they need few additions.
"""

from dataclasses import dataclass

SHARED, CROSSED, FINISHED = range(3)  # the places where sums are kept


@dataclass(frozen=True)
class Product:
    """place = start + (a signed sum of the left blocks) @ (a signed sum of the right blocks)."""

    left: tuple[int, ...]  # the sign of each block
    right: tuple[int, ...]
    start: int | None = None  # a place
    place: int = FINISHED
    output: int | None = None  # the block of the result that this completes
    crossed: bool = False  # whether that block is `place` plus `CROSSED`
    measures: tuple[int, ...] = ()  # the left blocks whose magnitudes it notes
    exact: bool = False  # whether no other row of the left operand has entered the output


@dataclass(frozen=True)
class Scheme:
    side: int
    products: tuple[Product, ...]


PLAIN = Scheme(1, (Product((1,), (1,), output=0, exact=True),))
STRASSEN = Scheme(
    2,
    (
        Product((1, 0, 0, 0), (1, 0, 0, 0), None, SHARED),
        Product((0, 1, 0, 0), (0, 0, 1, 0), SHARED, output=0, measures=(1,), exact=True),
        Product((-1, 0, 1, 1), (1, -1, 0, 1), SHARED, SHARED, measures=(0, 2, 3)),
        Product((1, 0, -1, 0), (0, -1, 0, 1), None, CROSSED),
        Product((0, 0, 0, 1), (-1, 1, 1, -1), SHARED, output=2, crossed=True),
        Product((0, 0, 1, 1), (-1, 1, 0, 0), SHARED, SHARED, output=3, crossed=True),
        Product((1, 1, -1, -1), (0, 0, 0, 1), SHARED, output=1),
    ),
)
# For each block of the right operand: the products whose right sums add up to it.
RIGHT_BLOCKS = ((0,), (0, 5), (1,), (6,))
