"""What ONNX's Slice and Range select, where their bounds may be open."""

from slicewright.schedules.sizes.algebra import LARGEST, Size, greatest, indicator, least


def range_length(start: int, end: int, step: int) -> int:
    return greatest(-((start - end) // step) if step > 0 else -((end - start) // -step), 0)


def slice_range(extent: int, start: int, end: int, step: int) -> tuple[int, int]:
    """The first position and the count. Unlike Python's, a backward slice never starts before 0."""

    def position(index: int, low: int, high: int) -> int:
        if isinstance(extent, Size) and not isinstance(index, Size) and abs(index) >= LARGEST:
            return high if index > 0 else least(low, high)
        return least(greatest(index + extent * indicator(index < 0), low), high)

    if step > 0:
        first, last = position(start, 0, extent), position(end, 0, extent)
    else:
        first, last = position(start, 0, extent - 1), position(end, -1, extent - 1)
    return first, range_length(first, last, step)
