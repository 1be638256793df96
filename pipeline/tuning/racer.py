"""Races whole models, built as `compile` builds them, against the default."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from slicewright.pipeline.backends.cpu.backend import CpuBackend, CpuCode
from slicewright.pipeline.job import log
from slicewright.pipeline.profiling.statistics import typical
from slicewright.pipeline.tuning.trials import hang_limit, spell_death
from slicewright.pipeline.tuning.tunable import Choices, TunableModel
from slicewright.pipeline.tuning.worker import LEAST_TURNS, Stretch
from slicewright.schedules.cpu.objects import compile_kernels
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.workers.farm import Farm
from slicewright.targets.workers.link import WorkerDied

_FIRST_LIMIT = 600.0  # seconds for a run, while nothing is known of the model


@dataclass(frozen=True)
class Race:
    """Seconds by turn and unit."""

    default: np.ndarray
    tuned: np.ndarray

    def ratio(self, units: Sequence[int] | slice = slice(None)) -> float:
        return float(np.median(self._ratios(units)))

    def bound(self, units: Sequence[int] | slice = slice(None)) -> float:
        """What the true ratio is likely below: the turn that lies a standard error above the median."""
        ratios = self._ratios(units)
        return float(np.quantile(ratios, min(0.5 + 0.5 / np.sqrt(len(ratios)), 1), method="higher"))

    def without(self, units: Sequence[int]) -> "Race":
        """As if those units had kept their default."""
        tuned = self.tuned.copy()
        tuned[:, units] = self.default[:, units]
        return Race(self.default, tuned)

    def _ratios(self, units: Sequence[int] | slice) -> np.ndarray:
        return self.tuned[:, units].sum(axis=1) / np.maximum(self.default[:, units].sum(axis=1), 1e-9)


class ModelRacer:
    """It compiles and times the default model at once. A race takes at least `race_seconds`."""

    def __init__(self, tunable: TunableModel, farm: Farm, folder: Path, race_seconds: float) -> None:
        self._tunable, self._farm, self._folder, self._race_seconds = tunable, farm, folder, race_seconds
        self._stretches, self._limit = _stretches(tunable), _FIRST_LIMIT
        compile_kernels((step.kernel for step in tunable.default.steps()), tunable.spec.isa, log.info)
        began = time.monotonic()
        self._default = self._export({}, folder)
        building = time.monotonic() - began
        try:
            self.unit_seconds = typical(self._time([self._default], race_seconds / 4)[:, 0])
        except WorkerDied as death:
            raise SlicewrightError(f"The model {spell_death(death)} with its default kernels.") from None
        run = float(self.unit_seconds.sum())
        self._limit = hang_limit(run)
        self.round_seconds = 1.5 * building + max(
            race_seconds, 4 * LEAST_TURNS * run
        )  # a guess until one has run

    def race(self, choices: Choices, until: float | None = None) -> Race:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            tuned = self._export(choices, Path(folder))
            turns = self._time(
                [self._default, tuned], max((until or 0) - time.monotonic(), self._race_seconds)
            )
        self.round_seconds = time.monotonic() - began
        return Race(turns[:, 0], turns[:, 1])

    def _export(self, choices: Choices, folder: Path) -> CpuCode:
        tunable = self._tunable
        return CpuBackend(tunable.processors, log.debug).generate(
            tunable.model, tunable.lower(choices), folder
        )

    def _time(self, exports: Sequence[CpuCode], seconds: float) -> np.ndarray:
        arguments: Mapping[str, object] = {
            "records": [export.record for export in exports],
            "stretches": self._stretches,
            "cores": self._tunable.cores,
            "seconds": seconds,
            "limit": self._limit,
        }
        files = [export.folder / name for export in exports for name in export.files]
        timeout = 30 + seconds + self._limit
        return np.array(self._farm.run(lambda link: link.call("time_models", **arguments), files, timeout))


def _stretches(tunable: TunableModel) -> list[Stretch]:
    stretches, start = [], 0
    for native, group in groupby(tunable.units, lambda unit: unit.native):
        units = list(group)
        if native:
            made = {name for unit in units for name in unit.outputs}
            inputs = dict.fromkeys(name for unit in units for name in unit.inputs if name not in made)
            stretches.append(Stretch(start=start, end=start + len(units), inputs=list(inputs)))
        start += len(units)
    return stretches
