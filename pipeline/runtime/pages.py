"""Memory in huge pages. Kernels stream weights and stride through images, which is slow in 4 KiB pages."""

import mmap
from contextlib import suppress

import numpy as np

_HUGE_PAGE = 2 << 20


def allocate(nbytes: int) -> np.ndarray:
    """Zeroed bytes that start on a page."""
    huge = nbytes >= _HUGE_PAGE // 4
    size = (-(-nbytes // _HUGE_PAGE) + 1) * _HUGE_PAGE if huge else nbytes + 1
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"There is no room for {nbytes:,} bytes.") from error
    array = np.frombuffer(pages, np.uint8)
    if not huge:
        return array[:nbytes]
    with suppress(OSError):  # a kernel without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    start = -array.ctypes.data % _HUGE_PAGE
    return array[start : start + nbytes]
