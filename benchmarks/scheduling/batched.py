"""What batching gains on a text encoder, with clients that each wait for an answer before they ask again."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import slicewright
from scheduling.models import EACH_CORE
from slicewright.pipeline.runtime.inputs import Tensors


def measure(
    bundle: Path, tokens: list[range], clients: int, seconds: float, rounds: int
) -> Iterator[list[str]]:
    """Each request has one row, with a length drawn from one of `tokens`."""
    yield ["tokens", "alone, a second", "p50 ms", "batched, a second", "p50 ms", "gain"]
    with slicewright.Engine(EACH_CORE) as engine:
        models = [engine.register(bundle, batchable=choice) for choice in (False, True)]
        for lengths in tokens:
            rates, latencies = [[], []], [[], []]
            for number in range(rounds + 1):
                for side, model in enumerate(models):
                    began = time.perf_counter()
                    times = _load(model, lengths, clients, began + (seconds if number else seconds / 4))
                    if number:  # the first round warms up
                        rates[side].append(len(times) / (time.perf_counter() - began))
                        latencies[side] += times
            row = [f"{lengths[0]}-{lengths[-1]}" if len(lengths) > 1 else str(lengths[0])]
            for rate, times in zip(rates, latencies, strict=True):
                row += [f"{statistics.median(rate):.0f}", f"{statistics.median(times) * 1e3:.0f}"]
            yield [*row, f"{statistics.median(np.divide(rates[1], rates[0])):.2f}x"]


def _load(model: slicewright.RegisteredModel, lengths: range, clients: int, end: float) -> list[float]:
    def client(seed: int) -> list[float]:
        rng, times = np.random.default_rng(seed), []
        while (began := time.perf_counter()) < end:
            model.submit(_sentence(model, rng, int(rng.choice(lengths)))).result()
            times.append(time.perf_counter() - began)
        return times

    with ThreadPoolExecutor(clients) as pool:
        return [each for times in pool.map(client, range(clients)) for each in times]


def _sentence(model: slicewright.RegisteredModel, rng: np.random.Generator, length: int) -> Tensors:
    special = {
        "input_ids": rng.integers(1000, 20_000, (1, length)),
        "attention_mask": np.ones((1, length), np.int64),
    }
    return {name: special.get(name, np.zeros((1, length), np.int64)) for name in model.input_names}
