"""Open sizes: whole numbers that only a request fixes. Importing this package does not import TVM."""

from slicewright.schedules.sizes.algebra import (
    LARGEST,
    Condition,
    Size,
    Symbol,
    Undecided,
    exact_quotient,
    greatest,
    indicator,
    least,
    new_symbol,
    possibly,
    surely,
)
from slicewright.schedules.sizes.values import (
    at_sizes,
    is_open,
    magnitude,
    map_sizes,
    spell,
    symbols_in,
    typical,
)

__all__ = [
    "LARGEST",
    "Condition",
    "Size",
    "Symbol",
    "Undecided",
    "at_sizes",
    "exact_quotient",
    "greatest",
    "indicator",
    "is_open",
    "least",
    "magnitude",
    "map_sizes",
    "new_symbol",
    "possibly",
    "spell",
    "surely",
    "symbols_in",
    "typical",
]
