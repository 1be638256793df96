"""Each policy on a virtual clock, against schedules worked out by hand."""

import random

import pytest
from pytest import approx
from support.scheduling import Board, chain, even

from slicewright import DeadlineMissed
from slicewright.pipeline.runtime.engine.settings import add_policy

ONE = ("cpu@0",)
FAST_AND_SLOW = chain({"cpu@0": [5, 5], "cpu@1": [17, 18]}, watts={"cpu@0": 10, "cpu@1": 1})


@pytest.mark.parametrize(
    ("policy", "terms", "processors", "ends"),
    [
        # The fourth would end at 40 on the fast one, so only it takes the slow one.
        ("latency", {}, "00010", [10, 20, 30, 35, 40]),
        ("deadline", {"deadline_ms": 100}, "00010", [10, 20, 30, 35, 40]),
        ("background", {}, "01000", [10, 35, 20, 30, 40]),
        ("round-robin", {}, "01000", [10, 35, 20, 30, 40]),
        ("fixed", {"processor": "cpu@1"}, "11111", [35, 70, 105, 140, 175]),
        ("energy", {}, "11111", [35, 70, 105, 140, 175]),
        # Two fit on the frugal one in time, with the margin.
        ("energy", {"deadline_ms": 90}, "11000", [35, 70, 10, 20, 30]),
    ],
)
def test_five_requests_at_once(policy, terms, processors, ends):
    board = Board({"m": FAST_AND_SLOW})
    requests = [board.submit("m", policy, **terms) for _ in range(5)]
    board.run()
    assert [board.processors(request) for request in requests] == [[f"cpu@{core}"] for core in processors]
    assert [board.ended(request) for request in requests] == approx(ends)


def test_round_robin_takes_turns_when_all_are_idle():
    board = Board({"m": chain({"cpu@0": [1], "cpu@1": [9], "cpu@2": [3]})})
    used = []
    for _ in range(7):
        request = board.submit("m", "round-robin")
        used += board.run().processors(request)
    assert used == [f"cpu@{number % 3}" for number in range(7)]


def test_least_slack_goes_first_even_with_the_later_deadline():
    board = Board({"long": even(80, ONE), "short": even(5, ONE)})
    short, long = board.submit("short", deadline_ms=990), board.submit("long", deadline_ms=1000)
    board.run()
    assert (board.ended(long), board.ended(short)) == approx((80, 85))


@pytest.mark.parametrize(
    ("long_deadline", "short_deadline", "short_ends", "long_ends"),
    [
        (500, 50, 15.1, 85),  # less slack
        (100, 40, 15.1, 85),  # more slack, but not enough to wait, and the other can spare the time
        (100, 500, 85, 80),  # it can wait
    ],
)
def test_a_deadline_request_stops_another(long_deadline, short_deadline, short_ends, long_ends):
    board = Board({"long": even(80, ONE, units=2), "short": even(5, ONE)})
    long = board.submit("long", deadline_ms=long_deadline)
    short = board.run(10).submit("short", deadline_ms=short_deadline)
    board.run()
    assert (board.ended(short), board.ended(long)) == approx((short_ends, long_ends))
    assert board.error(short) is board.error(long) is None


def test_in_an_overload_the_short_requests_are_saved():
    board = Board({"long": even(30, ONE), "short": even(5, ONE)})
    long = board.submit("long", deadline_ms=36)
    shorts = [board.submit("short", deadline_ms=37) for _ in range(6)]
    board.run()
    assert isinstance(board.error(long), DeadlineMissed) and not any(map(board.error, shorts))


def test_a_lasting_overload_wastes_little_and_then_ends():
    board, rng = Board({"long": even(30), "short": even(5)}), random.Random(0)
    while board.now < 2000:  # twice what the cores can do
        board.run(board.now + rng.expovariate(1 / 2.5))
        board.submit(rng.choice(["long", *["short"] * 4]), deadline_ms=rng.uniform(40, 90))
    board.run(3000)
    useful = sum(ended - began for request, *_, began, ended in board.jobs if not board.error(request))
    assert useful > 0.95 * 2 * 2000
    assert sum(error is None for _, error in board.ends.values()) > 0.75 * len(board.ends)
    assert board.scheduler.queues["deadline"].overloaded_until < 2.3


def test_a_request_is_not_sacrificed_for_another():
    board = Board({"long": even(80, ONE), "short": even(5, ONE)})
    long = board.submit("long", deadline_ms=82)
    short = board.run(10).submit("short", deadline_ms=20)
    board.run()
    assert board.ends[long] == (approx(80), None)
    assert isinstance(board.error(short), DeadlineMissed)
    assert board.ended(short) == approx(26)  # when even 80% of its time no longer fits


@pytest.mark.parametrize("run_late", [False, True])
def test_a_hopeless_request_fails_at_once_or_runs_late(run_late):
    board = Board({"m": even(10)})
    request = board.submit("m", deadline_ms=5, run_late=run_late)
    board.run()
    assert board.ended(request) == approx(10 if run_late else 0)
    assert isinstance(board.error(request), DeadlineMissed) != run_late


def test_a_running_request_fails_at_its_deadline_and_frees_the_processor():
    board = Board({"m": even(10, ONE)})
    board.simulator.slowdowns["cpu@0"] = 10
    request = board.submit("m", deadline_ms=15)
    board.run()
    assert isinstance(board.error(request), DeadlineMissed)
    assert (board.ended(request), board.jobs[0][-1]) == approx((15, 15.1))


def test_a_late_request_lets_those_pass_that_can_be_saved():
    board = Board({"m": even(10, ONE)})
    late, savable = board.submit("m", deadline_ms=1, run_late=True), board.submit("m", deadline_ms=15)
    board.run()
    assert (board.ends[savable], board.ends[late]) == ((approx(10), None), (approx(20), None))


def test_a_users_policy_gets_its_own_queue():
    class NewestFirst:
        def schedule(self, pending, decision):
            for request in decision.startable(reversed(pending)):
                decision.place(request, decision.fastest(decision.subgraphs(request)))

    board = Board({"m": even(10, ONE)}, min_share=0)
    add_policy(board.scheduler, "newest", NewestFirst(), 35)
    ordinary = board.submit("m", "latency")
    requests = [board.submit("m", "newest") for _ in range(3)]
    board.run()
    assert [board.ended(request) for request in (*requests, ordinary)] == approx([30, 20, 10, 40])


@pytest.mark.parametrize("mistake", ["raises", "twice", "made up"])
def test_a_faulty_policy_fails_only_its_own_requests(mistake):
    class Faulty:
        def schedule(self, pending, decision):
            subgraph = decision.subgraphs(pending[0])[0]
            if mistake == "raises":
                raise ValueError("a mistake")
            decision.place(pending[0], subgraph if mistake == "twice" else subgraph._replace(start=3))
            decision.place(pending[0], subgraph)

    board = Board({"m": even(10)})
    add_policy(board.scheduler, "faulty", Faulty(), 50)
    victim, other = board.submit("m", "faulty"), board.submit("m", "background")
    board.run()
    assert isinstance(board.error(victim), ValueError)
    assert board.ends[other] == (approx(10), None)
