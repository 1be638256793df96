"""How long units take: a table for each model, processor and frequency, times the processor's slowdown.

The table holds undisturbed times and moves slowly. The slowdown is shared by all models and moves within a
few runs, so one model's runs warn the others of throttling or of a busy neighbour that no clock shows.

Tables are lists. Learning follows a run, which has emptied the caches, and NumPy then takes 10 us a call.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

CALIBRATION_RUNS = 2  # the faster of a unit's first two runs replaces its seed, since the first is cold
_LEVEL_STEP = math.log(1.04)  # clocks that differ by less are one frequency
_TELLING_SECONDS = 2e-3  # a shorter piece of a longer model counts for less
_REWRITE_EVERY = 4  # runs, while they say nothing new of the table; the slowdown follows every one
_SHORTEST = 1e-8
_LONGEST_LAG = 5e-3


def frequency_level(mhz: float | None) -> int | None:
    return None if mhz is None else round(math.log(mhz) / _LEVEL_STEP)


@dataclass(slots=True)
class Pace:
    """How a processor has lately compared with the tables."""

    slowdown: float = 1.0
    lag: float = 0.0  # seconds from being given work to starting it
    last_times: "UnitTimes | None" = None

    def observe(self, ratio: float, weight: float) -> None:
        """One stall must not condemn a processor, so bad news is capped and good news is believed sooner."""
        surprise = min(max(ratio, 1.0) / self.slowdown, 3.0)
        self.slowdown *= surprise ** (weight * (0.4 if surprise > 1 else 0.6))

    def observe_lag(self, seconds: float) -> None:
        self.lag += 0.2 * (min(seconds, _LONGEST_LAG) - self.lag)

    def fade(self, seconds: float) -> None:
        """For each run elsewhere. Nothing is learned of a shunned processor unless it is tried again."""
        keep = max(0.98, 0.5 ** (seconds / 2.0))
        self.slowdown **= keep
        self.lag *= keep


class Row:
    """Seconds and watts by unit at one frequency, with running sums so that any range is a subtraction."""

    def __init__(self, mhz: float | None, seconds: Iterable[float], watts: Iterable[float]) -> None:
        self.mhz = mhz
        self.seconds = [max(float(time), _SHORTEST) for time in seconds]
        self.watts = list(watts)
        self.runs = [0] * len(self.seconds)  # counted up to CALIBRATION_RUNS
        self.least = [math.inf] * len(self.seconds)
        self.followed = 0  # runs since then
        self.add_up()

    def add_up(self) -> None:
        self.time_to = [0.0, *accumulate(self.seconds)]
        self.energy_to = [0.0, *accumulate(map(mul, self.seconds, self.watts))]


class UnitTimes:
    """One model on one processor. Either every row has a frequency, or there is one row without."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = {frequency_level(row.mhz): row for row in rows}
        self._between: dict[int | None, Row] = {}

    def at(self, mhz: float | None, level: int | None) -> Row:
        row = self.rows.get(level) or self._between.get(level)
        if row is None:
            row = self._between[level] = self._interpolate(mhz)
        return row

    def at_frequency(self, mhz: float | None) -> Row:
        return self.at(mhz, frequency_level(mhz))

    def learn(self, mhz: float | None, start: int, measured: Sequence[float], pace: Pace) -> None:
        """Take in the times of whole units from `start` on."""
        level = frequency_level(mhz)
        row = self.rows[level] = self.at(mhz, level)
        self._between.clear()
        part = slice(start, start + len(measured))
        if min(row.runs[part]) < CALIBRATION_RUNS:
            for unit, time in enumerate(measured, start):
                _calibrate(row, unit, max(time, _SHORTEST) / pace.slowdown)
            row.add_up()
        else:
            _follow(row, part, measured, pace, after_other_model=pace.last_times not in (None, self))
        pace.last_times = self

    def _interpolate(self, mhz: float | None) -> Row:
        """Time is linear in 1/f between two frequencies, and proportional to it beyond those known."""
        known = sorted((row.mhz, row) for row in self.rows.values() if row.mhz is not None)
        if mhz is None or not known:
            row = next(iter(self.rows.values()))
            return Row(mhz, row.seconds, row.watts)
        below = [pair for pair in known if pair[0] < mhz]
        above = known[len(below) :]
        if not below or not above:
            nearest, row = below[-1] if below else above[0]
            return Row(mhz, (time * nearest / mhz for time in row.seconds), row.watts)
        (low, slow), (high, fast) = below[-1], above[0]
        by_period = (1 / low - 1 / mhz) / (1 / low - 1 / high)
        by_frequency = (mhz - low) / (high - low)
        return Row(
            mhz, _mix(slow.seconds, fast.seconds, by_period), _mix(slow.watts, fast.watts, by_frequency)
        )


def _mix(first: Sequence[float], second: Sequence[float], part: float) -> list[float]:
    return [one + part * (other - one) for one, other in zip(first, second, strict=True)]


def _calibrate(row: Row, unit: int, measured: float) -> None:
    row.least[unit] = min(row.least[unit], measured)
    row.runs[unit] = min(row.runs[unit] + 1, CALIBRATION_RUNS)
    settled = row.runs[unit] == CALIBRATION_RUNS
    row.seconds[unit] = row.least[unit] if settled else min(row.seconds[unit], measured)


def _follow(row: Row, part: slice, measured: Sequence[float], pace: Pace, after_other_model: bool) -> None:
    """Share a run's surprise between the processor's slowdown and the model's table."""
    expected = row.time_to[part.stop] - row.time_to[part.start]
    ratio = max(sum(measured), _SHORTEST) / expected
    weight = min(1.0, expected / min(row.time_to[-1], _TELLING_SECONDS))
    if ratio < 1:
        growth = ratio ** (0.3 * weight)
    elif after_other_model:
        # The slowdown then comes from another model, so what it fails to explain is partly this one's own.
        growth = min(max(ratio / pace.slowdown, 1 / 1.5), 1.5) ** (0.1 * weight)
    else:
        growth = 1.0
    pace.observe(ratio / growth, weight)
    row.followed += 1
    if abs(growth - 1) < 0.01 and row.followed % _REWRITE_EVERY:
        return
    pairs = zip(row.seconds[part], measured, strict=True)
    shape = [0.9 * old + 0.1 * (new / ratio if new < 3 * old * ratio else 3 * old) for old, new in pairs]
    scale = growth * expected / sum(shape)
    row.seconds[part] = [max(time * scale, _SHORTEST) for time in shape]
    row.add_up()
