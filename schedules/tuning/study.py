"""What is known of one problem's kernels, and which problem to work on next."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from slicewright.schedules.tuning.problems import AnyConfig, AnyProblem, default_of
from slicewright.schedules.tuning.space import Space, inner_loop, without_knobs

_HEAD_START = 8  # added to each problem's trials, so that its first few barely lower its priority
_PATIENCE = 64  # trials without a gain that halve a problem's share
_GAIN = 0.01


class Study:
    """A ratio is a kernel's time over that of the default, measured in turns with it."""

    def __init__(self, problem: AnyProblem, seconds: float = 1.0) -> None:
        self.problem = problem
        self.seconds = seconds  # of all the model's layers that pose it, with the default
        self.default = default_of(problem)
        self.ratios: dict[AnyConfig, float] = {}
        self.failures: dict[AnyConfig, str] = {}
        self.asked: set[AnyConfig] = {self.default}  # measured, failed or under way
        self.finished = False
        self.best = 1.0
        self._last_gain = 0

    @cached_property
    def space(self) -> Space:
        return Space(self.problem)

    @property
    def trials(self) -> int:
        return len(self.ratios) + len(self.failures)

    def tell(self, config: AnyConfig, ratio: float | None, failure: str = "") -> None:
        self.asked.add(config)
        if ratio is None:
            self.failures[config] = failure
            return
        self.ratios[config] = ratio
        if ratio < self.best * (1 - _GAIN):
            self._last_gain = self.trials
        self.best = min(self.best, ratio)

    def finalists(self) -> list[AnyConfig]:
        """Those that may beat the default, best first, but moved down for each similar kernel ahead."""
        faster = sorted(
            (c for c in self.ratios if self.ratios[c] < 1 + 2 * _GAIN), key=self.ratios.__getitem__
        )
        alike, scores = Counter[object](), {}
        for config in faster:
            scores[config] = self.ratios[config] + _GAIN * (
                alike[without_knobs(config)] + alike[inner_loop(config)]
            )
            alike.update([without_knobs(config), inner_loop(config)])
        return sorted(faster, key=scores.__getitem__)

    @property
    def priority(self) -> float:
        stalled = self.trials - self._last_gain
        return self.seconds * self.best / (len(self.asked) + _HEAD_START) / (1 + stalled / _PATIENCE)


def next_study(studies: Iterable[Study]) -> Study | None:
    """Trials go to problems in proportion to their cost, and less to those that have stopped gaining."""
    return max((study for study in studies if not study.finished), key=lambda s: s.priority, default=None)
