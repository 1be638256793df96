"""When requests are merged, on the virtual clock; and that each gets its own answer, on the real engine."""

import random
from collections import Counter

import numpy as np
import pytest
from pytest import approx
from support.bundles import TWO_CORES
from support.engine import PATIENCE
from support.models import assert_matches, ints, make_model, node, normal
from support.scheduling import Board, even

import slicewright
from slicewright import DeadlineMissed, Engine, SlicewrightError
from slicewright.pipeline.runtime.engine import batching

FIRST = TWO_CORES[0]


class BatchingBoard(Board):
    """`times` are the model's milliseconds by rows. The model "other" takes 10 ms and is not batchable."""

    most_rows = 8

    def __init__(self, times, processors=("cpu@0",)):
        profiles = {rows: even(time, processors) for rows, time in times.items()}
        super().__init__(profiles | {"other": even(10, processors)}, min_share=0)

    def costs(self, rows):
        return self.models.get(rows)

    def join(self, members):
        return None

    def ask(self, rows=1, policy=None, **terms):
        request = self.submit(rows, policy, **terms)
        request.batchable, request.rows = self, rows
        return request

    def sizes(self):
        return [len(request.members) or 1 for request in dict.fromkeys(job[0] for job in self.jobs)]


PAYS = {rows: 8 + 2 * rows for rows in range(1, 10)}


@pytest.mark.parametrize(
    ("times", "count", "sizes", "last_end"),
    [
        (PAYS, 1, [1], 10),
        (PAYS, 11, [8, 3], 24 + 14),
        ({1: 10, 2: 12, 4: 16}, 7, [4, 2, 1], 38),
        ({1: 10, 2: 19.5, 4: 40}, 4, [1, 1, 1, 1], 40),
        ({1: 10, 2: 12, 4: 36}, 4, [2, 2], 24),
    ],
)
def test_requests_are_merged_where_it_pays(times, count, sizes, last_end):
    board = BatchingBoard(times)
    requests = [board.ask() for _ in range(count)]
    assert board.run().sizes() == sizes
    assert board.ends[requests[-1]] == (approx(last_end), None)


def test_each_processor_gets_a_share():
    board = BatchingBoard(PAYS, ("cpu@0", "cpu@1"))
    for _ in range(10):
        board.ask()
    assert board.run().sizes() == [5, 5] and board.now == approx(18)


@pytest.mark.parametrize(("urgent", "sizes"), [(11, [1, 5]), (18, [2, 4]), (30, [6])])
def test_a_batch_ends_by_its_earliest_deadline(urgent, sizes):
    board = BatchingBoard(PAYS)
    requests = [board.ask(deadline_ms=deadline) for deadline in (urgent, *[100] * 5)]
    assert board.run().sizes() == sizes and not any(map(board.error, requests))


def test_a_batch_does_not_make_another_models_request_late():
    board = BatchingBoard(PAYS)
    requests = [board.ask(deadline_ms=deadline) for deadline in (30, *[100] * 7)]
    other = board.submit("other", deadline_ms=31)
    assert not any(map(board.run().error, [*requests, other])) and board.sizes()[0] < 8


def test_members_expire_one_by_one_and_the_batch_stops_with_the_last():
    board = BatchingBoard(PAYS)
    board.simulator.slowdowns["cpu@0"] = 10
    requests = [board.ask(deadline_ms=deadline) for deadline in (30, 50)]
    assert [board.run().ended(request) for request in requests] == approx([30, 50])
    assert isinstance(board.error(requests[0]), DeadlineMissed) and board.now == approx(50.1)


@pytest.mark.parametrize("seed", range(10))
def test_every_request_ends_once_under_random_load(seed):
    board, rng, requests = BatchingBoard(PAYS, ("cpu@0", "cpu@1")), random.Random(seed), []
    for _ in range(150):
        board.run(board.now + rng.expovariate(1 / 3))
        deadline = rng.choice([None, rng.uniform(5, 80)])
        requests.append(board.ask(rng.choice([1, 1, 3]), deadline_ms=deadline, run_late=rng.random() < 0.2))
        if not (victim := rng.choice(requests)).ended and rng.random() < 0.3:
            board.scheduler.end(victim)
            requests.remove(victim)
    assert board.run().ends.keys() == set(requests) and max(board.sizes()) > 2
    assert not any(queue.size or queue.waiting for queue in board.scheduler.queues.values())


@pytest.fixture(scope="module")
def embedder():
    nodes = [node("Gather", "table i", "rows"), node("MatMul", "rows w", "y")]
    weights = {"table": normal(50, 8), "w": normal(8, 4)}
    return make_model(nodes, {"i": np.zeros(1, np.int64)}, weights, shapes={"i": ["n"]})


@pytest.fixture(
    scope="module", params=[None, [{"i": (rows,)} for rows in (1, 2, 6)]], ids=["open", "several"]
)
def embedder_bundle(embedder, tmp_path_factory, request):
    output = tmp_path_factory.mktemp("batching") / "embedder"
    return slicewright.compile(embedder, output=output, input_shapes=request.param)


@pytest.mark.parametrize("trouble", [None, "bad index", "cancel"])
def test_each_caller_gets_its_own_rows(embedder, embedder_bundle, hooks, monkeypatch, trouble):
    monkeypatch.setattr(batching, "_LEAST_SAVING", -1e9)  # such short times say nothing of what pays
    with Engine(FIRST) as engine:
        model = engine.register(embedder_bundle, batchable=True)
        gate, sizes = hooks.hold(FIRST), Counter()
        model.submit({"i": ints(0)})
        gate.reached()
        engine._dispatcher.observer = lambda job, *_: sizes.update([len(job.request.members)])
        inputs = [
            {"i": ints(*rows)} for rows in ([1], [99 if trouble == "bad index" else 2], [3, 4], [5], [6])
        ]
        futures = [model.submit(each) for each in inputs]
        second = hooks.hold(FIRST)
        gate.open()
        second.reached()
        assert trouble != "cancel" or futures[1].cancel()
        second.open()
    assert max(sizes) > 1
    for number, (given, future) in enumerate(zip(inputs, futures, strict=True)):
        if number != 1 or not trouble:
            assert_matches(future.result(PATIENCE), embedder, given)
            assert future.processors == (FIRST,)
    assert trouble != "bad index" or isinstance(futures[1].exception(), IndexError)


def test_a_model_with_one_fixed_batch_is_refused(bundle):
    with Engine(FIRST) as engine, pytest.raises(SlicewrightError, match="only for a batch of 1"):
        engine.register(bundle, batchable=True)
