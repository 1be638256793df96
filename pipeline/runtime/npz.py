"""Tensors by name in NumPy's .npz files. Nothing is ever pickled or unpickled."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import replacing


def read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                member.removesuffix(".npy"): np.lib.format.read_array(
                    archive.open(member), allow_pickle=False
                )
                for member in archive.namelist()
            }
    except OSError as error:
        raise SlicewrightError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise SlicewrightError(
            f"{path} is not an .npz file of plain arrays ({error}). "
            "Write one with numpy.savez(path, **{'input name': array})."
        ) from error


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """Unlike `numpy.savez`, it takes any name, `file` included, and adds no suffix to `path`."""
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise SlicewrightError(
                f"Output {name!r} is not a tensor, so an .npz file cannot hold it. "
                "Use slicewright.load in Python."
            )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    plain = array.astype(str) if array.dtype == object else array
                    np.lib.format.write_array(member, plain, allow_pickle=False)
    except OSError as error:
        raise SlicewrightError(f"Cannot write {path}: {error.strerror}.") from error
