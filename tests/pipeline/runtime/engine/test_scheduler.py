"""Queues, yielding, routes and faults on a virtual clock."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support.scheduling import Board, chain, even

from slicewright import DeadlineMissed, ProcessorFailed, QueueFull
from slicewright.pipeline.planning.profile import Transfer
from slicewright.pipeline.runtime.engine.analyser import Analysis

ONE = ("cpu@0",)


def test_the_analyser_merges_neighbours_with_the_same_processors():
    able = {"cpu": [1, 1, 1, 0, 1, 1], "npu": [0, 1, 1, 1, 1, 1], "gpu": [0] * 6}
    analysis = Analysis(6, able, cuts=[5])
    assert analysis.ends == [1, 3, 4, 5, 6]
    assert [analysis.reach("cpu", unit) for unit in range(6)] == [3, 3, 3, 3, 6, 6]
    assert list(analysis.able) == ["cpu", "npu"]


def test_a_cpu_yields_inside_a_long_unit_and_loses_no_work():
    board = Board({"heavy": even(80, ONE, units=2), "light": even(4, ONE)})
    heavy = board.submit("heavy", "background")
    light = board.run(10).submit("light")
    board.run()
    assert (board.ended(light), board.ended(heavy)) == approx((14.1, 84))


def test_a_device_yields_between_units():
    board = Board({"heavy": even(80, ["gpu"]), "light": even(4, ["gpu"])})
    heavy = board.submit("heavy", "background")
    light = board.run(10).submit("light")
    assert board.run().ended(light) == approx(20)
    assert board.route(heavy) == [("gpu", 0, 2), ("gpu", 2, 10)]


def test_an_idle_processor_is_taken_before_a_busy_one():
    board = Board({"m": even(10)})
    first = board.submit("m", "background")
    second = board.run(1).submit("m", deadline_ms=50)
    board.run()
    assert (board.processors(first), board.processors(second)) == (["cpu@0"], ["cpu@1"])


def test_a_stopped_request_finishes_its_unit_before_it_changes_memory():
    board = Board({"m": chain({"cpu@0": [10] * 4, "gpu": [11] * 4}), "urgent": chain({"cpu@0": [5]})})
    request = board.submit("m", "background")
    board.run(15).submit("urgent")
    board.scheduler.processors["cpu@0"].pace.slowdown = 3
    board.run()
    assert board.route(request) == [("cpu@0", 0, 1), ("cpu@0", 1, 2), ("gpu", 2, 4)]


@pytest.mark.parametrize(("priorities", "first"), [({}, "latency"), ({"Background": 99}, "background")])
def test_priorities_can_be_changed(priorities, first):
    board = Board({"m": even(10, ONE)}, priorities=priorities)
    requests = {policy: board.submit("m", policy) for policy in ("background", "latency")}
    assert board.run().ended(requests[first]) == approx(10)


@pytest.mark.parametrize("share", [0.02, 0.05, 0.25])
@pytest.mark.parametrize("low_ms", [0.3, 500])
def test_a_lower_queue_gets_its_share_under_saturation(share, low_ms):
    board = Board({"high": even(10, ONE), "low": even(low_ms, ONE)}, min_share=share)
    for _ in range(100):
        board.submit("high")
    for _ in range(1000):
        board.submit("low", "background")
    board.run(1000)
    low = sum(ended - began for request, *_, began, ended in board.jobs if request.model == "low")
    assert low / 1000 == approx(share, rel=0.15)


def test_a_queue_that_runs_elsewhere_still_gets_the_processor_that_its_oldest_needs():
    board = Board({"m": even(10), "endless": even(5000)})
    for _ in range(200):
        board.submit("m", "latency", processor="cpu@0")
    board.submit("endless", "background", processor="cpu@1")
    stuck = board.submit("m", "background", processor="cpu@0")
    assert board.run(1000).ended(stuck) < 300


def test_a_turn_does_not_cost_a_tight_deadline():
    board = Board({"high": even(100, ONE), "low": even(100, ONE)})
    board.submit("low", "background")
    high = board.submit("high", deadline_ms=101)
    assert board.run().ends[high] == (approx(100), None)


def test_a_full_queue_refuses_and_the_others_do_not():
    board = Board({"m": even(10)}, max_pending=3)
    for _ in range(3):
        board.submit("m")
    with pytest.raises(QueueFull, match=r"'latency' queue already holds 3"):
        board.submit("m")
    board.submit("m", "background")
    board.run(11).submit("m")


def test_what_no_target_can_run_goes_to_ort_on_the_same_core():
    cores = ["core 0", "core 1"]
    profile = chain({"cpu": [1, None, 1], "ort": [None, 1, None]}, resources={"cpu": cores, "ort": cores})
    board = Board({"m": profile}, targets=["cpu@0", "cpu@1"])
    request = board.submit("m", processor="cpu@1")
    other = board.submit("m", processor="cpu@0")
    board.run()
    assert board.processors(request) == ["cpu@1", "cpu@1/ort", "cpu@1"]
    assert board.ended(request) == board.ended(other) == approx(3 * 2**0.85)


def test_waiting_for_a_job_that_overruns_ends_on_the_idle_processor():
    board = Board({"m": chain({"cpu@0": [10], "cpu@1": [30]})})
    board.simulator.slowdowns["cpu@0"] = 1000
    board.submit("m")
    second = board.submit("m")
    assert board.run(200).processors(second) == ["cpu@1"]


def test_an_urgent_request_does_not_keep_waiting_for_a_core_that_fails_to_stop():
    board = Board({"heavy": even(500), "light": even(5)})
    for _ in range(2):
        board.submit("heavy", "background")
    light = board.run(10).submit("light", deadline_ms=12)
    board.simulator.stalled.add("cpu@0")
    assert board.run(100).processors(light) == ["cpu@1"]
    assert board.ends[light] == (approx(17.6), None)


def test_requests_of_a_failed_processor_go_on_elsewhere_or_fail():
    board = Board({"any": chain({"gpu": [1] * 5, "cpu@0": [9] * 5}), "gpu only": chain({"gpu": [1]})})
    running, stranded = board.submit("any"), board.submit("gpu only", "background")
    board.run(1.5).scheduler.take_out("gpu", RuntimeError("fell off the bus"))
    board.run()
    assert board.route(running) == [("gpu", 0, 2), ("cpu@0", 0, 5)]
    assert isinstance(board.error(stranded), ProcessorFailed)
    assert "fell off the bus" in str(board.error(stranded))


@st.composite
def mixed_profiles(draw):
    """Units that not every processor can run, on processors that partly share cores."""
    count = draw(st.integers(1, 6))
    time = st.sampled_from([0.05, 1, 2, 7])
    times = {
        name: draw(st.lists(time | st.none(), min_size=count, max_size=count)) for name in ("cpu@0", "gpu")
    }
    times["cpu@1"] = times["cpu@0"]
    times["ort"] = draw(st.lists(time, min_size=count, max_size=count))
    copy = {"gpu": Transfer(seconds=draw(st.sampled_from([0, 0.001])))}
    resources = {"ort": ["core 0", "core 1"]}
    return chain(times, resources=resources, upload=copy, download=copy, arrival=copy)


@given(mixed_profiles())
def test_a_lone_request_takes_the_quickest_route_over_the_segments(profile):
    board = Board({"m": profile})
    request = board.submit("m")
    costs = board.models["m"]
    ends = costs.analysis.ends
    seconds = {processor.name: processor.levels[0].seconds for processor in profile.processors}
    copy = profile.processor("gpu").upload.seconds
    best = math.inf
    for names in itertools.product(["cpu@0", "gpu", "ort"], repeat=len(ends)):
        parts = [
            time
            for name, *cut in zip(names, [0, *ends], ends, strict=False)
            for time in seconds[name][slice(*cut)]
        ]
        if None not in parts:
            visits = sum(name == "gpu" for name, _ in itertools.groupby(names))
            best = min(best, sum(parts) + 2 * copy * visits + copy * (visits - (names[0] == "gpu")))
    assert board.run().ended(request) == approx(best * 1e3)


arrivals = st.tuples(
    st.sampled_from([0, 0.3, 4]),
    st.sampled_from("ab"),
    st.sampled_from(["deadline", "latency", "energy", "round-robin", "fixed", "background"]),
    st.sampled_from([3, 12, 40, 1000]),
    st.booleans(),
    st.sampled_from(["cpu@0", "gpu", "ort"]),
)


@settings(max_examples=150)
@given(mixed_profiles(), mixed_profiles(), st.lists(arrivals, max_size=25))
def test_any_mix_ends_once_runs_each_unit_in_order_and_never_shares_hardware(a, b, requests):
    board = Board({"a": a, "b": b}, min_share=0.2)
    submitted = []
    for gap, model, policy, deadline, run_late, processor in requests:
        terms = {
            "deadline": {"deadline_ms": deadline, "run_late": run_late},
            "fixed": {"processor": processor},
        }
        submitted.append(board.run(board.now + gap).submit(model, policy, **terms.get(policy, {})))
    board.run(10_000)
    assert set(board.ends) == set(submitted)
    assert len(board.jobs) <= 40 * len(submitted)
    for request in submitted:
        position = 0
        for processor, start, reached in board.route(request):
            assert start == position
            assert all(request.progress.model.analysis.able[processor][start:reached])
            position = reached
        if board.error(request) is None:
            assert position == request.progress.model.units
            assert request.run_late or board.ended(request) <= request.deadline * 1e3 + 1e-9
        else:
            assert isinstance(board.error(request), DeadlineMissed) and not request.run_late
    hardware = {name: state.resources for name, state in board.scheduler.processors.items()}
    for one, other in itertools.combinations(board.jobs, 2):
        if hardware[one[1]] & hardware[other[1]] or one[0] is other[0]:
            assert one[5] <= other[4] or other[5] <= one[4]
