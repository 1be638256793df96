"""An engine ends cleanly in a signal handler, after Ctrl-C, when it is dropped, and in a forked child."""

import gc
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import wait

import pytest
from support.bundles import TWO_CORES, skipping_inputs
from support.engine import PATIENCE
from support.models import assert_matches
from support.signals import at_each_step, ctrl_c, wait_for_new_threads

from slicewright import Engine, EngineClosed

FIRST = TWO_CORES[0]
INPUTS = skipping_inputs()


@pytest.mark.parametrize("cancel", [False, True])
def test_close_in_a_signal_handler_at_any_step(bundle, cancel):
    threads = set(threading.enumerate())
    for signalled in at_each_step(every=11):
        engine, futures = Engine(FIRST), []
        model = engine.register(bundle, warm_up=False)
        try:
            with signalled(lambda engine=engine: engine.close(cancel=cancel)):
                futures.append(model.submit(INPUTS))
                wait(futures, PATIENCE)
                engine.close()
        except EngineClosed:
            assert not futures
        wait_for_new_threads(threads)
        assert all(future.done() and (cancel or future.result()) for future in futures)


def test_close_waits_in_a_handler_that_interrupts_the_wait_for_a_result(bundle, hooks):
    def handler(*_):
        gate.open()
        engine.close()
        seen.append(future.done())

    engine, seen = Engine(FIRST), []
    model = engine.register(bundle)
    gate = hooks.hold(FIRST)
    future = model.submit(INPUTS)

    def signal_the_sleeper():
        while not future._condition._waiters:
            threading.Event().wait(0.001)
        with future._condition:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        threading.Thread(target=signal_the_sleeper).start()
        assert future.result(5) and seen == [True]
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_ctrl_c_while_asking_a_future_leaves_no_lock_held(bundle, hooks):
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        future = model.submit(INPUTS)
        for signalled in at_each_step():
            with signalled(ctrl_c):
                future.done()
            assert not future._condition._is_owned()
        gate.open()


def test_a_dropped_engine_finishes_its_requests_and_stops_its_threads(bundle, network, hooks):
    threads, interval = set(threading.enumerate()), sys.getswitchinterval()
    gc.disable()
    try:
        model = Engine(FIRST).register(bundle)
        gate = hooks.hold(FIRST)
        futures = [model.submit(INPUTS) for _ in range(2)]  # a model keeps its engine open
        del model
        gate.open()
        wait_for_new_threads(threads)
    finally:
        gc.enable()
    assert_matches(futures[-1].result(0), network, INPUTS)
    assert sys.getswitchinterval() == interval


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_nothing_hangs_in_a_child_that_was_forked_under_the_lock(bundle, network, hooks, tmp_path):
    def child():
        for refused in (lambda: model.submit(INPUTS), lambda: engine.register(bundle), future.result):
            with pytest.raises(EngineClosed, match="fork"):
                refused()
        assert not future.cancel() and FIRST in engine.status()["processors"]
        engine.restore(FIRST)
        engine.save_estimates(tmp_path / "estimates.json")
        engine.unregister(model)
        engine.close()
        with Engine(FIRST) as own:
            results.put(own.register(bundle).submit(INPUTS).result(PATIENCE))

    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        future = model.submit(INPUTS)
        gate.reached()
        process = context.Process(target=child, daemon=True)
        with engine._dispatcher.lock:
            process.start()
        process.join(PATIENCE)
        gate.open()
    assert process.exitcode == 0 and future.result(0)
    assert_matches(results.get(), network, INPUTS)
