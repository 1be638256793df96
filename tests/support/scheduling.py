"""Made-up profiles, and the scheduler on a virtual clock. Times here are milliseconds."""

import math

from slicewright.pipeline.planning.profile import (
    FrequencyLevel,
    ModelSummary,
    ProcessorProfile,
    Profile,
    UnitSummary,
)
from slicewright.pipeline.runtime.engine.settings import new_scheduler
from slicewright.pipeline.runtime.engine.simulator import Simulator


def chain(times, *, watts=None, mhz=None, name="model", **fields):
    """A chain of units. `times` maps each processor to its units' times, None where it is unable."""
    count = len(next(iter(times.values())))
    outline = ModelSummary(
        name=name,
        inputs=["t0"],
        outputs=[f"t{count}"],
        tensor_bytes={f"t{number}": 1000 for number in range(count + 1)},
        units=[UnitSummary(name=f"u{n}", inputs=[f"t{n}"], outputs=[f"t{n + 1}"]) for n in range(count)],
    )
    processors = []
    for processor, units in times.items():
        level = FrequencyLevel(
            mhz=mhz,
            seconds=[None if time is None else time / 1e3 for time in units],
            watts=[watts[processor]] * count if watts else None,
        )
        own = {key: values[processor] for key, values in fields.items() if processor in values}
        processors.append(ProcessorProfile(name=processor, levels=[level], **own))
    return Profile(model=outline, processors=processors)


def even(milliseconds, processors=("cpu@0", "cpu@1"), units=10, **options):
    """A model that takes as long on each processor."""
    return chain({name: [milliseconds / units] * units for name in processors}, **options)


class Board:
    """`models` maps names to profiles. The processors are those of the first unless `targets` are given."""

    def __init__(self, models, targets=None, **settings):
        profiles = list(models.values())
        targets = targets or [processor.name for processor in profiles[0].processors]
        self.scheduler = new_scheduler(**settings)
        self.simulator = Simulator(self.scheduler, targets, profiles)
        self.models = {name: self.simulator.register(profile) for name, profile in models.items()}
        self.jobs = []  # (request, processor, start, reached, began, ended)
        self.ends = {}  # request: (time, error)
        self.simulator.observer = self._observe
        self.simulator.on_end = self._end

    @property
    def now(self):
        return self.simulator.now * 1e3

    def submit(self, model, policy=None, **terms):
        return self.simulator.submit(self.models[model], model, policy, **terms)

    def run(self, until=math.inf):
        while self.simulator.now < until / 1e3 and self.simulator.step(until / 1e3):
            pass
        return self

    def route(self, request):
        return [job[1:4] for job in self.jobs if job[0] is request]

    def processors(self, request):
        return [processor for processor, _, _ in self.route(request)]

    def ended(self, request):
        return self.ends[request][0]

    def error(self, request):
        return self.ends[request][1]

    def _observe(self, job, reached, began, ended):
        self.jobs.append(
            (job.request, job.subgraph.processor, job.subgraph.start, reached, began * 1e3, ended * 1e3)
        )

    def _end(self, request, error):
        assert request not in self.ends, "a request ended twice"
        self.ends[request] = (self.now, error)
