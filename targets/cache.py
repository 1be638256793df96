"""Where compiled kernels, measurements and tuning records are kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """The subfolder `name` of `$SLICEWRIGHT_CACHE` or of the user's cache folder, created if missing."""
    folder = Path(os.environ.get("SLICEWRIGHT_CACHE") or platformdirs.user_cache_dir("slicewright"), name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
