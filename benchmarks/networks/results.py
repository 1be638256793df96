"""What a benchmark measured, as `--json` stores it. Tables and the chart are made from this alone."""

import json
import statistics
from pathlib import Path

from pydantic import BaseModel, ValidationError

from networks.engines import OURS
from slicewright.targets.errors import SlicewrightError

VERSION = 1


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
    ops: list[str]
    output_shape: tuple[int, ...]
    algorithm: str
    ms: float
    flops: int  # of the plain algorithm, so Winograd can pass the FMA peak
    bytes: int  # inputs, outputs and weights as stored, each once


class Comparison(BaseModel):
    """All engines on one model and one set of cores."""

    model: str
    batch: int
    cores: list[int]
    timings: dict[str, Timing] = {}
    failures: dict[str, str] = {}  # why an engine has no timing
    compile_seconds: tuple[float, float] | None = None  # with a cold cache, then a warm one
    roofs: Roofs | None = None
    layers: list[LayerTime] = []

    @property
    def label(self) -> str:
        return self.model if self.batch == 1 else f"{self.model}, batch {self.batch}"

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


class Results(BaseModel):
    version: int = VERSION
    cpu: str
    versions: dict[str, str]  # by engine
    comparisons: list[Comparison] = []


def quartiles(values: list[float]) -> tuple[float, float]:
    lower, _, upper = statistics.quantiles(values, method="inclusive")
    return lower, upper


def read_results(paths: list[Path]) -> Results:
    """Join several runs on one machine. A later measurement of the same thing replaces an earlier one."""
    runs = [_read(path) for path in paths]
    if len({run.cpu for run in runs}) > 1:
        raise SlicewrightError("These results are from different CPUs. Report each machine by itself.")
    latest = {
        (comparison.model, comparison.batch, len(comparison.cores)): comparison
        for run in runs
        for comparison in run.comparisons
    }
    versions = {engine: version for run in runs for engine, version in run.versions.items()}
    return Results(cpu=runs[0].cpu, versions=versions, comparisons=list(latest.values()))


def _read(path: Path) -> Results:
    try:
        content = json.loads(path.read_bytes())
        if (
            isinstance(content, dict)
            and isinstance(version := content.get("version"), int)
            and version > VERSION
        ):
            raise SlicewrightError(f"{path} has format version {version}, newer than {VERSION}. Upgrade.")
        return Results.model_validate(content)
    except (ValueError, ValidationError) as error:
        raise SlicewrightError(f"{path} is not a file that the benchmark's --json wrote.") from error
