"""Packs a program's weights into one file."""

import zlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.ir.program import Program, Step, Weight


@dataclass(frozen=True)
class PackedWeights:
    file: str
    ranges: dict[Hashable, range]  # by the weight's key: its bytes in the file
    unit_bytes: list[int]


def pack_weights(program: Program, folder: Path, stem: str, alignment: int, margin: int = 0) -> PackedWeights:
    """They are made one at a time, in the order in which a run reads them. `margin` zeros end the file.

    Weights with equal content are stored once.
    """
    ranges: dict[Hashable, range] = {}

    def chunks() -> Iterator[np.ndarray | bytes]:
        size, by_checksum = 0, dict[tuple[int, int], Weight]()
        for key, weight in _weights_of(program.steps()).items():
            content = _bytes_of(weight)
            twin = by_checksum.setdefault((content.size, zlib.crc32(content.data)), weight)
            if twin is not weight and np.array_equal(_bytes_of(twin), content):
                ranges[key] = ranges[twin.key]
                continue
            ranges[key] = range(size, size + content.size)
            size += content.size + -content.size % alignment
            yield content
            yield bytes(-content.size % alignment)
        yield bytes(margin or (0 if size else alignment))  # an empty file cannot be mapped

    file = write_hashed(folder, stem, ".bin", chunks())
    unit_bytes = [sum(map(len, {ranges[key] for key in _weights_of(unit.steps)})) for unit in program.units]
    return PackedWeights(file, ranges, unit_bytes)


def _bytes_of(weight: Weight) -> np.ndarray:
    return np.ascontiguousarray(weight.make()).reshape(-1).view(np.uint8)


def _weights_of(steps: Iterable[Step]) -> dict[Hashable, Weight]:
    return {x.key: x for step in steps for x in step.operands if isinstance(x, Weight)}
