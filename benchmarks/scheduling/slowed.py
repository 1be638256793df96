"""How many lone requests it takes for work to leave a core that is slowed."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import slicewright
from scheduling import host
from scheduling.models import CORES, EACH_CORE, IMAGE, bundle
from slicewright.targets import sysfs

_WATCHED = 40


def measure(trials: int) -> Iterator[list[str]]:
    yield ["cause", "model", "requests until the first elsewhere, by trial", "later ones on the slowed core"]
    for name in ("mobilenetv2", "resnet18"):
        yield ["a competing process", name, *_trials(name, trials, host.slowed)]
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(sysfs, "SYSFS", Path(folder)):
        for core in CORES:
            _clock(core).parent.mkdir(parents=True)
            _clock(core).write_text("3000000")
        yield [
            "half the clock in a stand-in for sysfs",
            "resnet18",
            *_trials("resnet18", trials, _half_clock),
        ]


def _trials(name: str, trials: int, slow: Callable[[int], contextlib.AbstractContextManager]) -> list[str]:
    firsts, returns, later = [], 0, 0
    for _ in range(trials):
        with slicewright.Engine(EACH_CORE) as engine:
            model = engine.register(bundle(name, EACH_CORE))
            before = _placements(model, 10)
            favourite = before[-1]
            with slow(CORES[EACH_CORE.index(favourite)]):
                stayed = [processor == favourite for processor in _placements(model, _WATCHED)]
        first = [*stayed, False].index(False)
        firsts.append(str(first + 1))
        returns, later = returns + sum(stayed[10:]), later + len(stayed[10:])
    return [" ".join(firsts), f"{returns}/{later}"]


def _placements(model: slicewright.RegisteredModel, count: int) -> list[str]:
    placements = []
    for _ in range(count):
        future = model.submit(IMAGE)
        future.result()
        placements.append(future.processors[-1])
    return placements


@contextlib.contextmanager
def _half_clock(core: int) -> Iterator[None]:
    """Only the cap in the file changes, so this shows the look-up and not a real loss of speed."""
    _clock(core).write_text("1500000")
    yield
    _clock(core).write_text("3000000")


def _clock(core: int) -> Path:
    return sysfs.core_folder(core, sysfs.SYSFS) / "cpufreq/scaling_max_freq"
