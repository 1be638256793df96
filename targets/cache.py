"""Where compiled kernels, measurements and tuning records are kept between runs."""

import os
from pathlib import Path

import platformdirs

from slicewright.targets.errors import SlicewrightError


class CacheError(SlicewrightError, OSError):
    """Also an `OSError`, for callers that can do without the cache."""


def cache_folder(name: str) -> Path:
    """The subfolder `name` of `$SLICEWRIGHT_CACHE` or of the user's cache folder, created if missing."""
    root = Path(os.environ.get("SLICEWRIGHT_CACHE") or platformdirs.user_cache_dir("slicewright"))
    folder = root.expanduser() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CacheError(
            f"Cannot make the cache folder {folder}: {error.strerror}. Name another in $SLICEWRIGHT_CACHE."
        ) from error
    return folder
