"""A model's inputs and outputs, as the protocol describes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.serving.tensors import DATATYPES
from slicewright.targets.errors import SlicewrightError


def describe(name: str, bundle: LoadedBundle) -> dict[str, Any]:
    first = bundle.variants[0]
    for tensor in (*first.inputs, *first.outputs):
        known = first.variant.declared(tensor)
        if np.dtype(known.dtype) not in DATATYPES if known else tensor in first.inputs:
            kind = known.dtype if known else "not a tensor"
            raise SlicewrightError(
                f"{name!r} cannot be served: {tensor!r} is {kind}, which the protocol lacks."
            )
    return {
        "name": name,
        "versions": ["1"],
        "platform": "slicewright",
        "inputs": [_tensor(tensor, bundle) for tensor in first.inputs],
        "outputs": [_tensor(tensor, bundle) for tensor in first.outputs],
    }


def _tensor(name: str, bundle: LoadedBundle) -> dict[str, Any]:
    types = [known for each in bundle.variants if (known := each.variant.declared(name))]
    if not types:  # its shape depends on the data, and the bundle records nothing of it
        return {"name": name, "datatype": "", "shape": [-1]}
    shape = [_extent(extents) for extents in zip(*(each.shape for each in types), strict=False)]
    return {"name": name, "datatype": DATATYPES[np.dtype(types[0].dtype)], "shape": shape}


def _extent(extents: Sequence[int | str]) -> int:
    """-1 if it differs between requests."""
    first = extents[0]
    return first if len(set(extents)) == 1 and isinstance(first, int) else -1
