"""What a benchmark measures. These are written as JSON, so add fields only with defaults."""

import statistics

from pydantic import BaseModel

from slicewright.pipeline.benchmark.engines import OURS

QUANTISED_TOLERANCE = 0.1  # of the peak: a tie that rounds the other way spreads through the later layers


class Timing(BaseModel):
    """One engine on one model."""

    median_ms: float
    quartiles_ms: tuple[float, float]
    round_medians_ms: list[float]
    runs: int
    error: float  # the largest difference from the reference, over the output's peak
    peak_bytes: int  # resident while running, with Python and NumPy
    load_seconds: float  # importing the engine included
    first_run_seconds: float

    @property
    def spread(self) -> float:
        """The interquartile range over the median."""
        return (self.quartiles_ms[1] - self.quartiles_ms[0]) / self.median_ms


class Roofs(BaseModel):
    """The most that some cores were measured to do."""

    gflops: float
    gigabytes_per_second: float


class LayerTime(BaseModel):
    """A unit of the bundle: one layer, or several that run as one."""

    name: str
    kind: str = ""  # the operator of its main layer
    ops: list[str]
    output_shape: tuple[int, ...]
    processor: str = "cpu"
    algorithm: str
    ms: float
    onnxruntime_ms: float | None = None  # None if its profiler shows no node for these layers
    flops: int  # of the plain algorithm, so Winograd can pass the FMA peak
    bytes: int  # inputs, outputs and weights as stored, each once


class Comparison(BaseModel):
    """All engines on one model and one set of cores."""

    model: str
    cores: list[int]
    timings: dict[str, Timing] = {}
    failures: dict[str, str] = {}  # why an engine has no timing
    roofs: Roofs | None = None
    layers: list[LayerTime] = []

    @property
    def fastest_peer(self) -> str | None:
        peers = [engine for engine in self.timings if engine != OURS]
        return min(peers, key=lambda engine: self.timings[engine].median_ms, default=None)

    @property
    def round_ratios(self) -> list[float]:
        """The fastest peer's median over ours in each round. Pairing them cancels the machine's drift."""
        if self.fastest_peer is None or OURS not in self.timings:
            return []
        theirs, ours = (self.timings[engine].round_medians_ms for engine in (self.fastest_peer, OURS))
        return [peer / own for peer, own in zip(theirs, ours, strict=True)]

    @property
    def speedup(self) -> float | None:
        return statistics.median(self.round_ratios) if self.round_ratios else None


def quartiles(values: list[float]) -> tuple[float, float]:
    lower, _, upper = statistics.quantiles(values, method="inclusive")
    return lower, upper
