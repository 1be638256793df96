"""The loop of trials: choose a problem, rank its kernels, measure the first few, and record them."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from slicewright.pipeline.job import log
from slicewright.pipeline.tuning.trials import Batch, UnitTrials, Untunable
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.schedules.tuning.ranker import Ranker
from slicewright.schedules.tuning.store import Store
from slicewright.schedules.tuning.study import Study, next_study
from slicewright.targets.workers.farm import Farm

BATCH = 6  # kernels that share a library, and turns with the default
REPORT_SECONDS = 5.0


class Search:
    """It goes on from the store's trials. `unit_seconds` are the default's, in the whole model."""

    def __init__(
        self, tunable: TunableModel, unit_seconds: np.ndarray, store: Store, farm: Farm, folder: Path
    ) -> None:
        self._tunable, self._unit_seconds = tunable, unit_seconds
        self._store, self._farm, self._folder = store, farm, folder
        self.studies = [Study(p, float(unit_seconds[units].sum())) for p, units in tunable.units_of.items()]
        for study in self.studies:
            for record in store.trials(study.problem):
                if config := record.kernel_config():
                    study.tell(config, record.ratio, record.failure)
        if earlier := sum(study.trials for study in self.studies):
            log.info("Resuming from %d recorded trials", earlier)
        self.trials = self.failures = 0  # new ones
        self._ranker, self._unit_trials = Ranker(self.studies, earlier), dict[Study, UnitTrials]()

    def run(self, deadline: Callable[[], float], most_trials: float) -> None:
        """On this machine, compiling and measuring take turns. Boards measure while more is compiled."""
        pending, asked, reported = dict[Future, tuple[Study, Batch]](), 0, -math.inf
        while True:
            room = 1 if self._farm.devices.local else self._farm.size + 1
            wanted = time.monotonic() < deadline() and asked < most_trials and len(pending) < room
            if wanted and (study := next_study(self.studies)):
                if batch := self._prepare(study, int(min(BATCH, most_trials - asked))):
                    asked += len(batch.configs) + len(batch.failed)
                    pending[self._farm.submit(batch.measure, batch.files, batch.timeout)] = study, batch
            elif pending:
                future = self._farm.first(pending)
                self._collect(future, *pending.pop(future))
                if time.monotonic() > reported + REPORT_SECONDS:
                    reported = time.monotonic()
                    self._report(deadline() - reported)
            else:
                return self._report(0)

    def _prepare(self, study: Study, count: int) -> Batch | None:
        if not (configs := self._ranker.propose(study, count)):
            study.finished = True
            return None
        if study not in self._unit_trials:
            seconds = float(self._unit_seconds[self._tunable.units_of[study.problem][0]])
            try:
                self._unit_trials[study] = UnitTrials(self._tunable, study.problem, seconds, self._folder)
            except Untunable as reason:
                self._give_up(study, reason)
                return None
        return self._unit_trials[study].prepare(configs)

    def _collect(self, future: Future, study: Study, batch: Batch) -> None:
        batch.folder.cleanup()
        try:
            results = future.result()
        except Untunable as reason:
            return self._give_up(study, reason)
        records, layer = [], self._tunable.layer_of(study.problem).name
        for config, result in results.items():
            ratio, failure = (None, result) if isinstance(result, str) else (result, "")
            study.tell(config, ratio, failure)
            rest = {"kind": "trial", "layer": layer, "ratio": ratio, "failure": failure}
            records.append(self._store.record(study.problem, config, **rest))
            if failure:
                log.info("A candidate for %r %s", layer, failure)
        self._store.add(records)
        self.trials += len(records)
        self.failures += sum(record.ratio is None for record in records)

    def _give_up(self, study: Study, reason: Untunable) -> None:
        if not study.finished:
            log.warning("Layer %r is not tuned: %s.", self._tunable.layer_of(study.problem).name, reason)
        study.finished = True

    def _report(self, left: float) -> None:
        ratios = np.ones(len(self._unit_seconds))
        for study in self.studies:
            ratios[self._tunable.units_of[study.problem]] *= study.best
        log.info(
            "%d trials, %d:%02d of search left: best so far %.3f ms (estimated), from %.3f ms",
            self.trials,
            *divmod(max(round(left), 0), 60),
            1e3 * self._unit_seconds @ ratios,
            1e3 * self._unit_seconds.sum(),
        )
