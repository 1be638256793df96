"""The sizes and checksums by which the runtime notices files that were cut short or altered."""

import zlib
from pathlib import Path

from slicewright.pipeline.bundle.manifest import FileRecord

_CHUNK = 1 << 18  # stays in cache between the read and the sum


def describe_file(path: Path) -> FileRecord:
    chunk = memoryview(bytearray(_CHUNK))
    size = crc = 0
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(chunk):
            size, crc = size + count, zlib.crc32(chunk[:count], crc)
    return FileRecord(size=size, crc32=crc)
