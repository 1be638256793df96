"""The inputs that a workload's requests take: from a file, or made up at sizes that are drawn at random."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from slicewright.pipeline.runtime.inputs import InputError, Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.npz import read_npz
from slicewright.pipeline.runtime.workload.file import ModelUse, WorkloadError

_DRAWS = 64  # sets of sizes for one stream. They are made beforehand, so that playing is not held up
_MOST_BYTES = 1 << 30

Sample = TypeVar("Sample")


def samples(use: ModelUse, bundle: LoadedBundle, stream: str, seed: int) -> list[Tensors]:
    try:
        made = [read_npz(use.inputs)] if use.inputs else _made_up(use, bundle, stream, seed)
        return [bundle.check_inputs(inputs)[1] for inputs in made]
    except InputError as error:
        source = f"{use.inputs} does" if use.inputs else "Its `shapes` do"
        raise WorkloadError(f"{source} not suit the stream {stream!r}. {error}") from None


def picker(choices: Sequence[Sample], stream: str, seed: int) -> Callable[[], Sample]:
    """Picks alike when a workload is played and when it is simulated."""
    return partial(random.Random(f"{seed} {stream} picks").choice, choices)


def _made_up(use: ModelUse, bundle: LoadedBundle, stream: str, seed: int) -> list[Tensors]:
    """Random floats, and zeros where a value might be an index. Samples of an input share their memory."""
    variant, rng = bundle.variants[0], random.Random(f"{seed} {stream} sizes")
    for name in use.shapes.keys() - set(variant.inputs):
        raise InputError(f"Unknown input {name!r}. The model takes {', '.join(variant.inputs)}.")
    draws = [
        {name: rng.choice(values) for name, values in use.sizes.items()}
        for _ in range(_DRAWS if use.sizes else 1)
    ]
    made: list[Tensors] = [{} for _ in draws]
    for name in variant.inputs:
        tensor = variant.types.get(name)
        if tensor is None or tensor.dtype == "object":
            raise WorkloadError(f"No value can be made up for {name!r}. Give the stream {stream!r} `inputs`.")
        shapes = [_shape(use.shapes.get(name, tensor.shape), sizes) for sizes in draws]
        count, dtype = max(map(math.prod, shapes)), np.dtype(tensor.dtype)
        if count * dtype.itemsize > _MOST_BYTES:
            raise InputError(f"An input {name!r} would be over the limit of 1 GiB.")
        values = np.zeros(count, dtype)
        if dtype.kind == "f":
            values[:] = np.random.default_rng(0).random(count, np.float32)
        for inputs, shape in zip(made, shapes, strict=True):
            inputs[name] = values[: math.prod(shape)].reshape(shape)
    return made


def _shape(extents: Sequence[int | str], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[extent] if isinstance(extent, str) else extent for extent in extents)
