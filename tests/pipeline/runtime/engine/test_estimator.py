"""Interpolation, learning, and work moving away from a slowed processor."""

import numpy as np
import pytest
from pytest import approx
from support.scheduling import Board, chain, even

from slicewright.pipeline.planning.profile import ModelSummary, UnitSummary
from slicewright.pipeline.runtime.engine.estimator import Pace, Row, UnitTimes
from slicewright.pipeline.runtime.engine.seeds import live_bytes


def true_seconds(mhz):
    """A unit that is all arithmetic, and one that half waits for memory."""
    return np.array([4 / mhz, 0.002 + 2 / mhz])


def lone_requests(board, count, model="m"):
    used = []
    for _ in range(count):
        request = board.submit(model)
        used += board.run(board.now + 100).processors(request)
    return used


@pytest.mark.parametrize("mhz", [600, 777, 1200, 1900])
def test_times_between_frequencies_are_exact_for_work_plus_waiting(mhz):
    times = UnitTimes([Row(known, true_seconds(known), [1, 1]) for known in (2000, 500, 1000)])
    assert times.at_frequency(mhz).seconds == approx(true_seconds(mhz))


def test_one_frequency_scales_until_another_is_learned():
    times, pace = UnitTimes([Row(2000, true_seconds(2000), [1, 1])]), Pace()
    assert times.at_frequency(1000).seconds == approx(2 * true_seconds(2000))
    for _ in range(3):
        times.learn(1000, 0, true_seconds(1000), pace)
    assert times.at_frequency(1400).seconds == approx(true_seconds(1400))
    assert pace.slowdown == approx(1)


@pytest.mark.parametrize("error", [0.01, 0.5, 3, 100])
def test_a_wrong_seed_is_replaced_although_the_first_run_is_cold(error):
    times, pace = UnitTimes([Row(None, true_seconds(1000) * error, [1, 1])]), Pace()
    times.learn(None, 0, 5 * true_seconds(1000), pace)
    times.learn(None, 0, true_seconds(1000), pace)
    assert times.at_frequency(None).seconds == approx(true_seconds(1000) / pace.slowdown)


def test_one_stall_is_soon_forgotten():
    times, pace = UnitTimes([Row(None, true_seconds(1000), [1, 1])]), Pace()
    estimates = []
    for factor in (1, 1, 1, 10_000, 1, 1, 1):
        times.learn(None, 0, true_seconds(1000) * factor, pace)
        estimates.append(times.at_frequency(None).time_to[-1] * pace.slowdown / true_seconds(1000).sum())
    assert max(estimates) < 1.6
    assert estimates[-1] < 1.05


def test_one_model_becoming_slower_is_not_blamed_on_the_processor():
    steady, changing = (UnitTimes([Row(None, [0.01], [1])]) for _ in range(2))
    pace = Pace()
    for run in range(80):
        steady.learn(None, 0, np.array([0.01]), pace)
        changing.learn(None, 0, np.array([0.01 if run < 5 else 0.02]), pace)
    estimates = [times.at_frequency(None).time_to[-1] * pace.slowdown for times in (steady, changing)]
    assert estimates == approx([0.01, 0.02], rel=0.05)


def test_work_leaves_at_once_when_a_clock_halves_and_returns_with_it():
    board = Board({"m": chain({"cpu@0": [5, 5], "cpu@1": [7, 7]}, mhz=2000)})
    assert lone_requests(board, 3) == ["cpu@0"] * 3
    board.simulator.clocks["cpu@0"] = 1000
    assert lone_requests(board, 3) == ["cpu@1"] * 3
    board.simulator.clocks["cpu@0"] = 2000
    assert lone_requests(board, 3) == ["cpu@0"] * 3


def test_work_leaves_a_neighbour_that_no_clock_shows_and_comes_back_after_it():
    board = Board(
        {"m": chain({"cpu@0": [5, 5], "cpu@1": [7, 7]}), "other": chain({"cpu@0": [5], "cpu@1": [7]})}
    )
    assert lone_requests(board, 5) == ["cpu@0"] * 5
    board.simulator.slowdowns["cpu@0"] = 2
    assert lone_requests(board, 10)[3:].count("cpu@1") >= 6
    assert lone_requests(board, 200).count("cpu@1") > 180
    board.simulator.slowdowns["cpu@0"] = 1
    assert lone_requests(board, 40)[-10:] == ["cpu@0"] * 10


def test_what_one_model_learns_of_a_processor_warns_the_others():
    board = Board({"m": even(10), "other": chain({"cpu@0": [5], "cpu@1": [7]})})
    for slowdown in (1, 1, 3, 3, 3):
        board.simulator.slowdowns["cpu@0"] = slowdown
        board.submit("m", processor="cpu@0")
        board.run()
    assert lone_requests(board, 1, "other") == ["cpu@1"]


def test_a_profile_of_more_cores_seeds_a_single_one():
    profile = chain({"cpu": [10]}, resources={"cpu": [f"core {core}" for core in range(4)]})
    board = Board({"m": profile}, targets=["cpu@0", "cpu@1-3"])
    (one, three) = board.models["m"].subgraphs(board.submit("m").progress)
    assert 0.025 < one.seconds < 0.04
    assert 0.01 < three.seconds < 0.04 / 3


def test_live_bytes_include_skip_connections():
    units = [
        UnitSummary(name="0", inputs=["x"], outputs=["a"]),
        UnitSummary(name="1", inputs=["a"], outputs=["b"]),
        UnitSummary(name="2", inputs=["a", "b"], outputs=["y"]),
    ]
    sizes = {"x": 1, "a": 10, "b": 100, "y": 1000}
    assert live_bytes(ModelSummary(inputs=["x"], outputs=["y"], tensor_bytes=sizes, units=units)) == [
        1,
        10,
        110,
        1000,
    ]
