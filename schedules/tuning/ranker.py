"""Ranks kernels by f, corrected by boosted trees that learn from every trial where f is wrong.

With no trials the order is f's. One set of trees serves all of a model's problems, so what one layer shows
about unrolling or prefetching is known to the next before its first trial.
"""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import xgboost

from slicewright.schedules.cpu.problem import Candidate
from slicewright.schedules.tuning.problems import AnyConfig, features_of
from slicewright.schedules.tuning.space import KINDS, Space, inner_loop
from slicewright.schedules.tuning.study import Study

_FIELDS = sorted({field.name for kind in KINDS for field in fields(kind)})
_TREES = 40
_PARAMETERS = {"max_depth": 5, "eta": 0.2, "colsample_bynode": 0.7, "base_score": 0.0, "nthread": 1}
_MOST_ERROR = 0.7  # f's log error is clipped here, so that hopeless kernels do not dominate the fit
_REFIT = 1.05  # the growth in trials after which the trees are grown again
_SHORTLIST = 32

# Added to a predicted log time. They spread the trials, since trees cannot say how sure they are.
_SAME_LOOP = 0.03
_SAME_CANDIDATE = 0.01
_OTHER_SETTING = 0.005
_UNTRIED_SPREAD = 0.03  # of a random guess at f's error, for an inner loop that has had no trial
_NOISE = 0.01


class _Table:
    """A space as rows of features. The first is log f over the least, which the trees start from."""

    def __init__(self, space: Space) -> None:
        least = space.candidates[0].f
        layer = [least, *features_of(space.problem)]
        self.rows = np.array([self._row(found, least, layer) for found in space.candidates], np.float32)
        numbers: dict[tuple[Any, ...], int] = {}
        self.loops = np.array(
            [numbers.setdefault(inner_loop(c.config), len(numbers)) for c in space.candidates]
        )

    @staticmethod
    def _row(candidate: Candidate, least: float, layer: list[Any]) -> list[float]:
        values = vars(candidate.config)
        tasks = math.prod(value for name, value in values.items() if "parts" in name)
        own = [KINDS.index(type(candidate.config)), candidate.g, tasks]
        return [math.log(candidate.f / least), *(_number(values.get(name)) for name in _FIELDS), *own, *layer]

    def row(self, number: int, values: dict[str, Any]) -> np.ndarray:
        row = self.rows[number].copy()
        for name, value in values.items():
            row[1 + _FIELDS.index(name)] = _number(value)
        return row


class Ranker:
    def __init__(self, studies: Sequence[Study], seed: int = 0) -> None:
        self._studies, self._seed, self._random = studies, seed, np.random.default_rng(seed)
        self._tables: dict[Study, _Table] = {}
        self._trees: xgboost.Booster | None = None
        self._learned = 0

    def propose(self, study: Study, count: int) -> list[AnyConfig]:
        """Up to `count` kernels that were never asked for. None at all means that the space is exhausted."""
        self._learn()
        space, table = study.space, self._table(study)
        asked = [number for number in map(space.number, study.asked) if number is not None]
        by_candidate = np.bincount(asked, minlength=len(table.rows))
        by_loop = np.bincount(table.loops[asked], minlength=table.loops.max() + 1)

        def crowding(numbers: Any) -> np.ndarray:
            same_loop = _SAME_LOOP * np.log1p(by_loop[table.loops[numbers]])
            return same_loop + guess[table.loops[numbers]] + _SAME_CANDIDATE * np.log1p(by_candidate[numbers])

        guess = self._random.normal(0, _UNTRIED_SPREAD, len(by_loop)) / np.sqrt(1 + by_loop)
        scores = self._predict(table.rows) + crowding(slice(None))
        options = [
            (number, values)
            for number in self._shortlist(study, scores, by_candidate)
            for values in space.settings[type(space.candidates[number].config)]
        ]
        if not options:
            return []
        numbers = np.array([number for number, _ in options])
        rows = np.array([table.row(*option) for option in options])
        changed = (np.abs(rows - table.rows[numbers]) > 0).sum(axis=1)
        scores = self._predict(rows) + _OTHER_SETTING * changed + self._random.normal(0, _NOISE, len(rows))
        chosen: list[AnyConfig] = []
        while len(chosen) < count and np.isfinite(scores).any():
            best = int(np.argmin(scores + crowding(numbers)))
            (number, values), scores[best] = options[best], np.inf
            if (config := replace(space.candidates[number].config, **values)) not in study.asked:
                chosen.append(config)
                study.asked.add(config)
                by_candidate[number] += 1
                by_loop[table.loops[number]] += 1
        return chosen

    def _shortlist(self, study: Study, scores: np.ndarray, asked: np.ndarray) -> list[int]:
        """The candidates whose settings are worth ranking: the likeliest, and the best that were measured."""
        fastest = sorted(study.ratios, key=study.ratios.__getitem__)[:4]
        chosen = [number for number in map(study.space.number, fastest) if number is not None]
        loops, by_loop = self._table(study).loops, Counter[int]()
        for number in np.argsort(scores + self._random.normal(0, _NOISE, len(scores))).tolist():
            untried = asked[number] < len(study.space.settings[type(study.space.candidates[number].config)])
            if untried and by_loop[loops[number]] < _SHORTLIST // 8:
                chosen.append(number)
                by_loop[loops[number]] += 1
                if len(chosen) >= _SHORTLIST:
                    break
        return list(dict.fromkeys(chosen))

    def _table(self, study: Study) -> _Table:
        if study not in self._tables:
            self._tables[study] = _Table(study.space)
        return self._tables[study]

    def _learn(self) -> None:
        known = sum(len(study.ratios) for study in self._studies)
        if known <= self._learned * _REFIT:
            return
        rows, times, self._learned = [], [], known
        for study in (study for study in self._studies if study.ratios):
            for config, ratio in {study.default: 1.0, **study.ratios}.items():
                if (number := study.space.number(config)) is not None:
                    rows.append(self._table(study).row(number, vars(config)))
                    times.append(math.log(ratio))
        features = np.array(rows)
        errors = np.clip(times - features[:, 0], -_MOST_ERROR, _MOST_ERROR)
        data = xgboost.DMatrix(features, errors, nthread=1)
        self._trees = xgboost.train({**_PARAMETERS, "seed": self._seed}, data, _TREES)

    def _predict(self, rows: np.ndarray) -> np.ndarray:
        """The logarithm of the time over the default's."""
        return rows[:, 0] + (self._trees.inplace_predict(rows) if self._trees else 0.0)


def _number(value: Any) -> float:
    if value is None:
        return math.nan
    return float(value) if isinstance(value, int | float) else zlib.crc32(repr(value).encode()) % 1009
