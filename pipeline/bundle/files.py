"""Files named by their content: equal ones are stored once, and a new library never has an old one's name."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def write_hashed(folder: Path, stem: str, suffix: str, chunks: Iterable[Any]) -> str:
    """Write the buffers `chunks` as `STEM-HASH.SUFFIX`, and return that name."""
    partial, digest = folder / f"{stem}.partial", hashlib.sha256()
    with partial.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    return partial.replace(folder / f"{stem}-{digest.hexdigest()[:16]}{suffix}").name
