"""Profiling against made-up processors on a virtual clock, where the true costs are known."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from support.damage import DAMAGES, damage
from support.machine import limits, tree_fixture, write  # noqa: F401

from slicewright.pipeline.bundle.manifest import ProgramRecord, UnitRecord, Variant
from slicewright.pipeline.planning.plan import Plan, Request, Slice
from slicewright.pipeline.planning.planner import make_plan
from slicewright.pipeline.profiling.choose import choose_plan
from slicewright.pipeline.profiling.measure import profile_variant
from slicewright.pipeline.profiling.race import race
from slicewright.pipeline.profiling.statistics import fit_transfer
from slicewright.pipeline.runtime.kinds import memory_key
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.schedules.workloads import TensorType
from slicewright.targets.processor import Declared, Processor

CPU, ORT = Processor("cpu", "cpu", cores=(0,)), Processor("ort", "ort", cores=(0,))
SECONDS = {"cpu": np.array([2, 9, 1, 4, 8, 6]) / 1e3, "ort": np.array([6, 12, 4, 9, 3, 2]) / 1e3}
WATTS, IDLE_WATTS = np.array([4, 4, 4, 4, 10, 10]), 1.5
SIZES = [4000, 64000, 32000, 32000, 16000, 8000, 40]
COPY, CALL, BOUNDARY, WAKE = 1e-9, 20e-6, 8e-9, 300e-6  # seconds a byte, a call, a byte, a change of cores
INPUTS = {"t0": np.zeros(SIZES[0], np.uint8)}


class MadeUpWorkspace(Workspace):
    """Hands tensors over as the real one does, and spends only the time of the copies."""

    def __init__(self, machine):
        self._variant, self._memories, self._holders = machine, {}, {}

    def _copy(self, name, array=None):
        self._variant.spend(COPY * self._variant.types[name].nbytes)
        return np.zeros(self._variant.types[name].shape, np.uint8)

    def begin(self, inputs):
        self._holders = {name: set() for name in inputs}

    def hand_over(self, processor, start, end):
        key = memory_key(processor)
        for name, _ in self._variant.reads(start, end):
            if key not in self._holders[name]:
                self._copy(name, self.read(name) if self._holders[name] else None)
                self._holders[name].add(key)
        self._holders |= {name: {key} for unit in self._variant.units[start:end] for name in unit.outputs}
        return self._memories.setdefault(key, SimpleNamespace(write=self._copy, read=self._copy))

    def read(self, name):
        return self._copy(name)

    def end(self):
        self._holders = {}


class Machine(LoadedVariant):
    """Serves as its own records too."""

    def __init__(self, folder):
        units = [
            UnitRecord(name=f"u{i}", layers=[], inputs=[f"t{i}"], outputs=[f"t{i + 1}"]) for i in range(6)
        ]
        types = {f"t{i}": TensorType((size,), "uint8") for i, size in enumerate(SIZES)}
        programs = dict.fromkeys(SECONDS, ProgramRecord(record={}, files=[]))
        super().__init__(
            folder, Variant(inputs=["t0"], outputs=["t6"], types=types, units=units, programs=programs), []
        )
        self.now, self.joules, self.rng, self.cores = 0.0, 0.0, np.random.default_rng(0), None
        self.zone = self.policy = None
        self.noise, self.slowdown, self.hidden_cost = 0.0, 1.0, 0.0
        self.stall = lambda: 0.01
        self.memory, self.cold, self.unfused = None, (0.0, 0.0), {}

    def spend(self, seconds, watts=0.0):
        self.now += seconds
        self.joules += seconds * (watts + IDLE_WATTS)
        if self.zone and seconds > 1e-4:
            write(self.zone, energy_uj=round(self.joules * 1e6) % 3_000_000)

    def supports(self, processor, unit):
        return True

    def record(self, kind):
        return SimpleNamespace(memory_bytes=0, weight_bytes=[0] * 6)

    def new_workspace(self):
        return MadeUpWorkspace(self)

    def new_executor(self, processor, threads=None):
        def run(memory, start, end, stop, seconds):
            self.spend(
                CALL + self.hidden_cost * (start > 0) + WAKE * (start > 0 and self.cores != processor.cores)
            )
            self.spend(BOUNDARY * (SIZES[start] + SIZES[end]) * (processor.kind == "ort"))
            self.spend(self.unfused.get(end, 0.0) * (processor.kind == "ort"))
            if start and memory is not self.memory:
                self.spend(self.cold[0] + self.cold[1] * SIZES[start])
            self.cores, self.memory = processor.cores, memory
            clock = limits(self.policy)[1] / 2e6 if self.policy else 1.0
            for unit in range(start, end):
                took = SECONDS[processor.kind][unit] * self.slowdown * (0.5 + 0.5 / clock)
                took += self.stall() * (self.rng.random() < np.broadcast_to(self.noise, 6)[unit])
                self.spend(took, WATTS[unit] * clock**3)
                if seconds is not None:
                    seconds[unit] += took
            return end

        return SimpleNamespace(run=run, close=lambda: None)

    def measure(self, *processors, **options):
        self.lines = []
        return profile_variant(self, processors, INPUTS, self.lines.append, **options)

    def choose(self, processors, profile, request):
        return choose_plan(self, processors, profile, request, INPUTS, self.lines.append)


@pytest.fixture
def machine(tmp_path, tree, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(time, "perf_counter", lambda: machine.now)
    monkeypatch.setattr(time, "sleep", machine.spend)
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path / "cache"))
    return machine


def test_unit_times_and_transfers_survive_noise(machine):
    machine.noise = 0.1  # half of all runs are disturbed somewhere
    (cpu,) = machine.measure(CPU).processors
    assert cpu.levels[0].seconds == pytest.approx(SECONDS["cpu"], rel=0.01)
    assert (cpu.upload.seconds_per_byte, cpu.slice_seconds) == pytest.approx((COPY, CALL))
    assert cpu.levels[0].watts is None
    assert not cpu.is_rough()


@pytest.mark.parametrize("processor", [CPU, ORT])
def test_a_profile_whose_quickest_runs_disagree_is_said_to_be_rough(machine, processor):
    machine.noise, machine.stall = 0.9, lambda: machine.rng.uniform(0, 0.032)
    profile = machine.measure(processor)
    for plan in make_plan(profile, Request()), machine.choose([processor], profile, Request()):
        (note,) = plan.notes
        assert "rough" in note and f"on {processor.name} " in note
    machine.measure(processor)
    assert "The cached measurements still hold" not in machine.lines


def test_interruptions_are_not_blamed_on_the_units_that_they_mostly_fall_in(machine):
    machine.noise = np.array([0, 0.8, 0, 0, 0, 0])
    seconds = np.array(machine.measure(CPU).processors[0].levels[0].seconds)
    assert seconds / seconds.sum() == pytest.approx(SECONDS["cpu"] / SECONDS["cpu"].sum(), rel=0.01)


def test_a_slow_spell_does_not_count_against_the_processor_that_met_it(machine):
    def announce(line):
        machine.slowdown = 1.5 if line.endswith("on cpu") else 1.0

    for measured in profile_variant(machine, [CPU, ORT], INPUTS, announce).processors:
        assert measured.levels[0].seconds == pytest.approx(SECONDS[measured.name], rel=0.05)


def spells(machine, slowdown):
    """Makes the machine's speed follow `slowdown(time)`."""
    spend = machine.spend

    def spend_and_change(*arguments):
        spend(*arguments)
        machine.slowdown = slowdown(machine.now)

    machine.spend = spend_and_change


@pytest.mark.parametrize(("slow_seconds", "usually"), [(3, 1.0), (8, 1.5)])
def test_a_long_watch_finds_the_usual_speed_whatever_it_begins_in(machine, slow_seconds, usually):
    spells(machine, lambda now: 1.5 if now % 10 < slow_seconds else 1.0)
    profile = machine.measure(CPU, watch_seconds=10)
    assert profile.processors[0].levels[0].seconds == pytest.approx(usually * SECONDS["cpu"], rel=0.02)
    plan = choose_plan(machine, [CPU], profile, Request(), INPUTS, print, watch_seconds=10)
    assert plan.measured_seconds == pytest.approx(plan.seconds, rel=0.02)
    assert 20 < machine.now < 23


def test_a_race_goes_on_if_its_rounds_disagree(machine):
    spells(machine, lambda now: 1.0 if 0.18 < now < 0.36 or now > 1.3 else 1.5)  # ort's first turn is lucky
    plans = {name: Plan(slices=[Slice(processor=name, start=0, end=6)]) for name in SECONDS}
    results = race(machine, [CPU, ORT], plans, INPUTS, set_clocks=False, watch_seconds=0)
    for name, result in results.items():
        assert result.seconds == pytest.approx(SECONDS[name].sum(), rel=0.01)


def test_a_fit_ignores_one_bad_sample():
    line = fit_transfer([1e3, 1e4, 1e5, 1e6, 2e6], [11e-6, 20e-6, 900e-6, 1010e-6, 2010e-6])
    assert (line.seconds, line.seconds_per_byte) == pytest.approx((10e-6, 1e-9))


def test_what_ort_loses_at_a_cut_is_no_part_of_its_units(machine):
    profile = machine.measure(CPU, ORT)
    assert profile.processor("ort").levels[0].seconds == pytest.approx(SECONDS["ort"], rel=0.05)
    plan = machine.choose([CPU, ORT], profile, Request())
    assert [(part.processor, part.end) for part in plan.slices] == [("cpu", 4), ("ort", 6)]
    assert len(plan.timings) == 3
    for timing in plan.timings:
        assert timing.predicted_seconds == pytest.approx(timing.measured_seconds, rel=0.01)


def test_a_fusion_that_only_the_finest_cuts_break_shifts_no_time_between_stretches(machine, monkeypatch):
    monkeypatch.setattr("slicewright.pipeline.profiling.timer._LONG_SLICES", 2)
    machine.unfused = {5: 0.02}
    seconds = machine.measure(ORT).processors[0].levels[0].seconds
    assert [sum(seconds[:3]), sum(seconds[3:])] == pytest.approx([22e-3, 14e-3], rel=0.01)


@pytest.mark.parametrize("cold", [(0.0, 0.0), (1e-3, 0.0), (5e-4, 4e-8)])
def test_arriving_from_another_memory_is_measured_within_runs(machine, cold):
    machine.cold = cold
    profile = machine.measure(CPU, ORT)
    for measured in profile.processors:
        assert (measured.arrival.seconds, measured.arrival.seconds_per_byte) == pytest.approx(cold)
    plan = machine.choose([CPU, ORT], profile, Request())
    assert len(plan.slices) == 2
    for timing in plan.timings:
        assert timing.predicted_seconds == pytest.approx(timing.measured_seconds, rel=0.01)


def test_a_mixed_plan_that_loses_end_to_end_is_dropped(machine):
    cpu = Processor("cpu", "cpu", cores=(0,), declared=Declared(frequencies_mhz=(1000, 2000)))
    profile = machine.measure(cpu, ORT)
    machine.hidden_cost = 0.02
    plan = machine.choose([cpu, ORT], profile, Request())
    assert [part.processor for part in plan.slices] == ["cpu"]
    (note,) = plan.notes  # and none that puts the mixed plan's gain down to frequencies
    assert "'cpu alone' did better" in note


def test_a_race_that_met_a_slow_spell_is_run_again(machine):
    profile = machine.measure(CPU, ORT)
    new_executor, opened = machine.new_executor, []

    def recovering(processor, threads=None):
        # A race opens four: one for each processor alone, and two for the mixed plan.
        opened.append(processor)
        machine.slowdown, machine.hidden_cost = (1.5, 0.02) if len(opened) <= 4 else (1.0, 0.0)
        return new_executor(processor)

    machine.new_executor = recovering
    plan = machine.choose([CPU, ORT], profile, Request())
    assert ([part.processor for part in plan.slices], plan.notes) == (["cpu", "ort"], [])
    assert plan.measured_seconds == pytest.approx(plan.seconds, rel=0.01)


def test_a_deadline_missed_in_fact_is_reported(machine):
    profile = machine.measure(CPU)
    machine.slowdown = 2.0
    plan = machine.choose([CPU], profile, Request(deadline_ms=40))
    assert "speed changed while it was measured" in plan.notes[0]
    assert "deadline of 40 ms was missed" in plan.notes[1]


def test_a_hand_over_between_cores_copies_nothing(machine):
    first, second = machine.measure(CPU, Processor("cpu@1", "cpu", cores=(1,))).processors
    assert first.memory == second.memory is not None
    assert (second.handover.seconds, second.handover.seconds_per_byte) == pytest.approx((WAKE, 0))


def test_power_is_metered_by_unit(machine, tree):
    machine.zone = tree.zone("intel-rapl/intel-rapl:0", "package-0", max_energy_range_uj=3_000_000)
    profile = machine.measure(CPU)
    (level,) = profile.processors[0].levels
    assert profile.idle_watts == pytest.approx(IDLE_WATTS, rel=0.02)
    assert (level.watts[0], level.watts[5]) == pytest.approx((4, 10), rel=0.02)
    plan = make_plan(profile, Request(objective="energy"))
    assert plan.joules == pytest.approx(SECONDS["cpu"] @ (WATTS + IDLE_WATTS), rel=0.02)
    assert plan.power_source == "measured"


def test_clocks_are_left_alone_without_the_flag(machine, tree):
    machine.policy = tree.policy([0], [1_000_000, 2_000_000])
    written = {path: path.stat().st_mtime_ns for path in machine.policy.iterdir()}
    cpu = Processor("cpu", "cpu", cores=(0,), declared=Declared(frequencies_mhz=(1000, 2000), watts=(1, 8)))
    profile = machine.measure(cpu)
    plan = machine.choose([cpu], profile, Request(objective="energy"))
    slow, fast = profile.processors[0].levels
    assert (slow.time_source, fast.time_source, plan.power_source) == ("estimated", "measured", "declared")
    assert [part.mhz for part in plan.slices] == [2000]
    assert "save an estimated 75% of the energy: cpu at 1000 MHz" in plan.notes[0]
    assert written == {path: path.stat().st_mtime_ns for path in machine.policy.iterdir()}


def test_with_the_flag_every_frequency_is_measured_and_used(machine, tree):
    machine.policy = tree.policy([0], [1_000_000, 2_000_000])
    machine.zone = tree.zone("intel-rapl/intel-rapl:0", "package-0", max_energy_range_uj=3_000_000)
    profile = machine.measure(CPU, set_clocks=True)
    slow, _ = profile.processors[0].levels
    assert slow.seconds == pytest.approx(1.5 * SECONDS["cpu"], rel=0.01)
    assert (slow.time_source, slow.power_source) == ("measured", "measured")
    request = Request(objective="energy", deadline_ms=38, any_frequency=True)
    plan = choose_plan(machine, [CPU], profile, request, INPUTS, print, set_clocks=True)
    assert {part.mhz for part in plan.slices} == {1000, 2000}
    assert plan.measured_seconds == pytest.approx(plan.seconds, rel=0.02)
    assert limits(machine.policy) == (1_000_000, 2_000_000)


@pytest.mark.parametrize("kind", DAMAGES)
def test_damaged_measurements_are_taken_again(machine, tmp_path, kind):
    first = machine.measure(CPU, ORT)
    (entry,) = tmp_path.glob("cache/profiles/*")
    damage(entry, kind)
    again = machine.measure(CPU, ORT)
    assert "The cached measurements still hold" not in machine.lines
    assert again.processors[0].levels[0].seconds == pytest.approx(first.processors[0].levels[0].seconds)


def test_cached_measurements_serve_only_while_they_hold(machine):
    first = machine.measure(CPU, ORT)
    assert machine.measure(CPU, ORT) == first
    assert machine.lines == ["The cached measurements still hold"]
    machine.slowdown = 1.2
    assert machine.measure(CPU, ORT).processors[0].levels[0].seconds[1] == pytest.approx(1.2 * 9e-3, rel=0.01)
