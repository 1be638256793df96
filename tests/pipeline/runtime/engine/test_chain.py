"""Chains on the real engine. How they share their slack is tested with simulated workloads."""

import threading
from concurrent.futures import wait

import numpy as np
import pytest
from support.bundles import TWO_CORES, skipping_inputs
from support.engine import PATIENCE, Gate
from support.models import assert_matches, ints

from slicewright import DeadlineMissed, Engine, EngineClosed, QueueFull, SlicewrightError

INPUTS = skipping_inputs()
LONG = PATIENCE * 1e3


@pytest.fixture
def engine():
    with Engine(TWO_CORES, max_pending=4) as engine:
        yield engine


@pytest.fixture
def detector(engine, bundle):
    return engine.register(bundle)


@pytest.fixture
def reader(engine, lookup_bundle):
    return engine.register(lookup_bundle)


def held(gate, result=None):
    def function(_):
        gate.entered.set()
        assert gate.opened.wait(PATIENCE)
        return result

    return function


@pytest.mark.parametrize("crops", [0, 1, 9])
def test_a_detector_a_function_and_a_request_for_each_crop(engine, detector, reader, network, lookup, crops):
    def crop(frame, found):
        assert_matches(found, network, frame)
        return [{"i": ints(*range(number % 3, number % 3 + 2 + 2 * (number % 2)))} for number in range(crops)]

    frame = skipping_inputs()
    chain = engine.chain(
        detector, crop, reader, lambda asked, answers: list(zip(asked, answers, strict=True))
    )
    future = chain.submit(frame, deadline_ms=LONG)
    frame["x"][...] = np.nan  # as a camera refills its buffer
    assert len(future.result(PATIENCE)) == crops and future.processors
    for asked, answer in future.result():
        assert_matches(answer, lookup, asked)


def test_functions_may_come_first_and_last_and_return_anything(engine, reader, lookup):
    assert_matches(
        engine.chain(lambda text: {"i": ints(*map(int, text))}, reader).submit("42").result(PATIENCE),
        lookup,
        {"i": ints(4, 2)},
    )
    assert engine.chain(reader, lambda _: None).submit({"i": ints(0, 1)}).result(PATIENCE) is None
    assert engine.chain(reader).submit([]).result(PATIENCE) == []


@pytest.mark.parametrize("deadline_ms", [0, -3.5])
def test_a_budget_that_is_spent_is_a_missed_deadline(engine, detector, deadline_ms):
    for target in (detector, engine.chain(detector, dict), engine.chain(dict, detector)):
        with pytest.raises(DeadlineMissed):
            target.submit(INPUTS, deadline_ms=deadline_ms).result(PATIENCE)
        assert target.submit(INPUTS, deadline_ms=deadline_ms, run_late=True).result(PATIENCE)


def test_the_deadline_passes_while_a_function_runs(engine, detector):
    gate = Gate()
    future = engine.chain(held(gate, INPUTS), detector).submit(None, deadline_ms=20)
    with pytest.raises(DeadlineMissed, match="deadline of 20 ms, and was dropped at 'function'"):
        future.result(PATIENCE)
    gate.open()


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda _: 1 / 0, ZeroDivisionError),
        (lambda _: None, SlicewrightError),
        (lambda _: [{"i": ints(0, 1)}, {"i": ints(0, 99)}, {"i": ints(1, 1)}], IndexError),
    ],
)
def test_a_failing_stage_fails_its_own_chain(engine, detector, reader, function, error):
    chain = engine.chain(detector, function, reader)
    failing, bad_input, other = chain.submit(INPUTS), chain.submit({}), detector.submit(INPUTS)
    assert isinstance(failing.exception(PATIENCE), error) and other.result(PATIENCE)
    assert "Missing input" in str(bad_input.exception(0))


def test_cancelling_a_chain_takes_out_its_requests(engine, detector, hooks, bundle):
    model = engine.register(bundle)
    gate = hooks.hold(TWO_CORES[0])
    future = engine.chain(model, pytest.fail).submit([INPUTS] * 3, processor=TWO_CORES[0])
    gate.reached()
    assert future.cancel() and not any(engine.status()["queues"].values())
    gate.open()


@pytest.mark.parametrize("cancel", [False, True])
def test_closing_waits_for_the_later_stages_or_cancels_them(engine, detector, network, cancel):
    gate = Gate()
    chain = engine.chain(held(gate, INPUTS), detector)
    futures = [chain.submit(None) for _ in range(4)]
    with pytest.raises(QueueFull):
        chain.submit(None)
    closing = threading.Thread(target=engine.close, kwargs={"cancel": cancel})
    closing.start()
    while not engine._dispatcher.closed or (cancel and not futures[-1].done()):
        wait(futures, 0.001)
    with pytest.raises(EngineClosed):
        chain.submit(None)
    gate.open()
    closing.join(PATIENCE)
    assert [future.cancelled() for future in futures] == [cancel] * 4
    if not cancel:
        assert_matches(futures[-1].result(0), network, INPUTS)


def test_a_function_may_close_the_engine(engine, detector):
    assert engine.chain(detector, lambda _: engine.close()).submit(INPUTS).result(PATIENCE) is None


def test_wrong_stages_are_refused_at_once(engine, detector, reader):
    for stages, message in [
        ((dict,), "at least one model"),
        ((detector, "crop"), "not 'crop'"),
        ((detector, reader), "Put a function between them"),
        ((detector, lambda a, b, c: a), "3 required parameters"),
    ]:
        with pytest.raises(SlicewrightError, match=message):
            engine.chain(*stages)
