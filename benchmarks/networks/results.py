"""What a benchmark measured, as `--json` stores it. Tables and the chart are made from this alone."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from slicewright.pipeline.benchmark.results import Comparison
from slicewright.targets.errors import SlicewrightError

VERSION = 1


class Entry(Comparison):
    """A comparison at one batch size."""

    batch: int
    compile_seconds: tuple[float, float] | None = None  # with a cold cache, then a warm one

    @property
    def label(self) -> str:
        return self.model if self.batch == 1 else f"{self.model}, batch {self.batch}"


class Results(BaseModel):
    version: int = VERSION
    cpu: str
    versions: dict[str, str]  # by engine
    comparisons: list[Entry] = []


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
