"""Tunes a model for a GPU. Each round builds it with the next kernel for every workload, and races that."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from slicewright.pipeline.backends.protocol import Code, KernelOptions
from slicewright.pipeline.backends.registry import BACKENDS
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.job import log
from slicewright.pipeline.tuning.gpu_worker import WHOLE
from slicewright.pipeline.tuning.outcome import LayerOutcome, Outcome
from slicewright.pipeline.tuning.trials import spell_death
from slicewright.schedules.gpu.space import GpuConfig, GpuProblem
from slicewright.schedules.tuning.store import Store
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.workers.farm import Farm
from slicewright.targets.workers.link import WorkerDied

_LEAST_GAIN = 0.02
_TIMEOUT = 600.0  # seconds; an OpenCL driver compiles within that too

Choices = Mapping[GpuProblem, GpuConfig]
Race = dict[str, Any]  # what `gpu_worker.race` returns


class GpuSession:
    def __init__(self, model: ModelView, processor: Processor, options: KernelOptions, store: Store) -> None:
        self._model, self._processor, self._options, self._store = model, processor, options, store
        self.target = f"{processor.kind}@{processor.device}"  # as the machine that has it names it
        self._backend = BACKENDS[processor.kind]([processor], log.debug)
        self._default = self._backend.lower(model, options)
        self.layers_of: dict[GpuProblem, list[str]] = {}
        for layer, (problem,) in self._default.problems.items():
            self.layers_of.setdefault(problem, []).append(layer)
        self._tried = {
            problem: {record.kernel_config(): record.ratio for record in store.trials(problem)}
            for problem in self.layers_of
        }

    def run(self, farm: Farm, folder: Path, deadline: float, most_trials: float) -> Outcome:
        """It goes on from the store's trials, and leaves the time of one round for the final."""
        default = self._backend.generate(self._model, self._default, folder)
        # f's first choice is the default.
        waiting = {p: [x for x in p.ranked()[1:] if x not in tried] for p, tried in self._tried.items()}
        trials, failures, seconds, interrupted = 0, 0, 0.0, False
        try:
            while (
                trials < most_trials and any(waiting.values()) and time.monotonic() + 2 * seconds < deadline
            ):
                began, wanted = time.monotonic(), [problem for problem in waiting if waiting[problem]]
                choices = {
                    p: waiting[p].pop(0) for p in wanted[: int(min(len(wanted), most_trials - trials))]
                }
                failures += self._note(choices, self._race(farm, folder, default, choices))
                trials, seconds = trials + len(choices), time.monotonic() - began
                log.info("%d trials on %s", trials, self._processor.name)
        except KeyboardInterrupt:
            interrupted = True
        layers, before, after = self._final(farm, folder, default)
        return Outcome(layers, before, after, trials, failures, interrupted)

    def _race(self, farm: Farm, folder: Path, default: Code, choices: Choices) -> Race:
        by_key, model = {problem.key: vars(config) for problem, config in choices.items()}, self._model
        program = self._backend.lower(model, replace(self._options, tuned=by_key.get))
        timed, units = [layers[0] for layers in self.layers_of.values()], {}
        for number, unit in enumerate(model.units):
            if layers := [layer.name for layer in unit.layers if layer.name in timed]:
                units[number] = {name: model.types[name] for name in unit.inputs}, unit.outputs, layers
        with tempfile.TemporaryDirectory(dir=folder) as name:
            code = self._backend.generate(model, program, Path(name))
            files = [*(Path(name, file) for file in code.files), *(folder / file for file in default.files)]
            arguments = {
                "target": self.target,
                "records": (default.record, code.record),
                "units": units,
                "tolerance": self._options.max_error,
            }
            try:
                return farm.run(lambda link: link.call("race", **arguments), files, _TIMEOUT)
            except WorkerDied as death:
                return dict.fromkeys([*timed, WHOLE], spell_death(death))

    def _note(self, choices: Choices, race: Race) -> int:
        """Returns how many failed."""
        records = []
        for problem, config in choices.items():
            layer = self.layers_of[problem][0]
            ratio = self._tried[problem][config] = _ratio(race[layer])
            failure = "" if ratio else race[layer]
            records.append(
                self._store.record(problem, config, kind="trial", layer=layer, ratio=ratio, failure=failure)
            )
        self._store.add(records)
        return sum(record.ratio is None for record in records)

    def _final(self, farm: Farm, folder: Path, default: Code) -> tuple[list[LayerOutcome], float, float]:
        """A kernel is kept only if it is faster once more, and so is the whole model."""
        best: dict[GpuProblem, Any] = {}
        for problem, tried in self._tried.items():
            if faster := {config: ratio for config, ratio in tried.items() if _gains(ratio)}:
                best[problem] = min(faster, key=lambda config: faster[config] or 1)
        race = self._race(farm, folder, default, best)
        if isinstance(race[WHOLE], str):
            raise SlicewrightError(f"The model {race[WHOLE]} on {self._processor.name}. The trials are kept.")
        (before, after), outcomes = race[WHOLE], []
        for problem, layers in self.layers_of.items():
            ratio, times = _ratio(race[layers[0]]), race[layers[0]]
            winner = best.get(problem) if after < before and _gains(ratio) else None
            self._store.add(
                [
                    self._store.record(
                        problem, winner, kind="winner", layer=layers[0], ratio=ratio if winner else 1
                    )
                ]
            )
            old = times[0] if ratio else 0
            rest = winner and str(winner), old, times[1] if winner else old, len(self._tried[problem])
            outcomes += [LayerOutcome(layer, str(self._default.choices[layer]), *rest) for layer in layers]
        return outcomes, before, after if any(layer.winner for layer in outcomes) else before


def _ratio(result: Any) -> float | None:
    return None if isinstance(result, str) else result[1] / result[0]


def _gains(ratio: float | None) -> bool:
    return ratio is not None and ratio < 1 - _LEAST_GAIN
