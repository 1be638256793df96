"""Five streams of a robot, with deadlines that differ and change, and bursts. Times are seconds."""

import random
from collections.abc import Mapping
from typing import NamedTuple

CORE_COUNT = 2
MODE_SECONDS = 0.75  # how long the robot drives one way, before the other camera becomes the urgent one


class Stream(NamedTuple):
    model: str
    share: float  # of the load
    deadlines: tuple[
        float, float
    ]  # in the one mode and in the other, in times of the model alone on one core
    burst: tuple[int, int] = (1, 1)  # the fewest and the most requests that arrive together


STREAMS = {
    "front": Stream("mobilenetv2", 0.2, (2, 8)),
    "rear": Stream("mobilenetv2", 0.2, (8, 2)),
    "scene": Stream("resnet18", 0.3, (3, 5)),
    "crops": Stream("squeezenet", 0.2, (16, 10), burst=(2, 6)),
    "signs": Stream("squeezenet", 0.1, (3, 12)),
}
MODELS = list(dict.fromkeys(stream.model for stream in STREAMS.values()))


class Spell(NamedTuple):
    name: str
    load: float  # the work that arrives, as a part of what two undisturbed cores can do
    slowed: bool = False  # the second core has half its speed


SPELLS = [
    Spell("70% load", 0.7),
    Spell("overload, 160%", 1.6),
    Spell("70%, one core at half speed", 0.7, True),
]


class Arrival(NamedTuple):
    due: float
    deadline: float
    stream: str


def arrivals(alone: Mapping[str, float], load: float, seconds: float, seed: int) -> list[Arrival]:
    """In order. `alone` holds each model's time on one core. A stream's gaps vary by a quarter."""
    rng, found = random.Random(seed), []
    for name, stream in STREAMS.items():
        time = alone[stream.model]
        gap = time / (stream.share * load * CORE_COUNT)
        due = rng.uniform(0, gap)
        while due < seconds:
            count = rng.randint(*stream.burst)
            deadline = due + time * stream.deadlines[int(due / MODE_SECONDS) % 2]
            found += [Arrival(due, deadline, name)] * count
            due += count * gap * rng.uniform(0.75, 1.25)
    return sorted(found)
