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
_BIN_WIDTH = math.log(1.04)  # clocks that differ by less are one frequency
_FULL_WEIGHT_SECONDS = 2e-3  # a shorter piece of a longer model counts for less
_REWRITE_EVERY = 4  # runs between updates of a table that is accurate; the slowdown follows every run
_SHORTEST = 1e-8
_LONGEST_LAG = 5e-3


def frequency_bin(mhz: float | None) -> int | None:
    return None if mhz is None else round(math.log(mhz) / _BIN_WIDTH)


@dataclass(slots=True)
class Pace:
    """How a processor has lately compared with the tables."""

    slowdown: float = 1.0
    lag: float = 0.0  # seconds from being given work to starting it
    last_times: "UnitTimes | None" = None

    def observe(self, ratio: float, weight: float) -> None:
        """A slow run counts less than a fast one, so that one stall does not drive work away."""
        change = min(max(ratio, 1.0) / self.slowdown, 3.0)
        self.slowdown *= change ** (weight * (0.4 if change > 1 else 0.6))

    def observe_lag(self, seconds: float) -> None:
        self.lag += 0.2 * (min(seconds, _LONGEST_LAG) - self.lag)

    def fade(self, seconds: float) -> None:
        """Forget some of an idle processor's slowdown, so that it is tried and measured again."""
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
        self.rows = {frequency_bin(row.mhz): row for row in rows}
        self._between: dict[int | None, Row] = {}

    def at(self, mhz: float | None, clock_bin: int | None) -> Row:
        row = self.rows.get(clock_bin) or self._between.get(clock_bin)
        if row is None:
            row = self._between[clock_bin] = self._interpolate(mhz)
        return row

    def at_frequency(self, mhz: float | None) -> Row:
        return self.at(mhz, frequency_bin(mhz))

    def scale(self, factor: float) -> None:
        """Before it has learned anything."""
        for clock_bin, row in self.rows.items():
            self.rows[clock_bin] = Row(row.mhz, (time * factor for time in row.seconds), row.watts)

    def learn(self, mhz: float | None, start: int, measured: Sequence[float], pace: Pace) -> None:
        """Take in the times of whole units from `start` on."""
        clock_bin = frequency_bin(mhz)
        row = self.rows[clock_bin] = self.at(mhz, clock_bin)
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
    """Split the error of an estimate between the processor's slowdown and the model's table."""
    expected = row.time_to[part.stop] - row.time_to[part.start]
    ratio = max(sum(measured), _SHORTEST) / expected
    weight = min(1.0, expected / min(row.time_to[-1], _FULL_WEIGHT_SECONDS))
    if ratio < 1:
        growth = ratio ** (0.3 * weight)
    elif after_other_model:
        # The slowdown was measured on another model, so the remaining error is partly in this one's table.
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
