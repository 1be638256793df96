"""Packs a program's weights into one file."""

import zlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.ir.program import Program, Step, Weight

Checksum = tuple[int, int]  # a size and a CRC-32


@dataclass(frozen=True)
class PackedWeights:
    file: str
    ranges: dict[Hashable, range]  # by the weight's key: its bytes in the file
    unit_bytes: list[int]
    contents: dict[Checksum, range]  # all that the file holds
    file_bytes: int


def pack_weights(
    program: Program,
    folder: Path,
    stem: str,
    alignment: int,
    margin: int = 0,
    earlier: PackedWeights | None = None,
) -> PackedWeights:
    """They are made one at a time, in the order in which a run reads them. `margin` zeros end the file.

    Weights with equal content are stored once. With the `earlier` weights of another set of shapes, only what
    their file lacks is added to its end, and it keeps its name.
    """
    ranges: dict[Hashable, range] = {}
    contents = dict(earlier.contents) if earlier else {}
    new: dict[Checksum, Weight] = {}
    start = earlier.file_bytes if earlier else 0

    def stored(checksum: Checksum) -> np.ndarray:
        if earlier and checksum not in new:
            return np.fromfile(folder / earlier.file, np.uint8, checksum[0], offset=contents[checksum].start)
        return _bytes_of(new[checksum])

    def chunks() -> Iterator[memoryview | bytes]:
        size = start
        for key, weight in _weights_of(program.steps()).items():
            content = _bytes_of(weight)
            checksum = content.size, zlib.crc32(content.data)
            if checksum in contents and np.array_equal(stored(checksum), content):
                ranges[key] = contents[checksum]
                continue
            yield bytes(-size % alignment)
            size += -size % alignment
            ranges[key] = contents[checksum] = range(size, size := size + content.size)
            new[checksum] = weight
            yield content.data
        if new or not earlier:
            yield bytes(-size % alignment + (margin or (0 if size else alignment)))  # no file may be empty

    if earlier:
        with (folder / (file := earlier.file)).open("ab") as opened:
            opened.truncate(start)  # a round before a repair may have added some
            opened.writelines(chunks())
    else:
        file = write_hashed(folder, stem, ".bin", chunks())
    unit_bytes = [sum(map(len, {ranges[key] for key in _weights_of(unit.steps)})) for unit in program.units]
    return PackedWeights(file, ranges, unit_bytes, contents, (folder / file).stat().st_size)


def _bytes_of(weight: Weight) -> np.ndarray:
    return np.ascontiguousarray(weight.make()).reshape(-1).view(np.uint8)


def _weights_of(steps: Iterable[Step]) -> dict[Hashable, Weight]:
    return {x.key: x for step in steps for x in step.operands if isinstance(x, Weight)}
