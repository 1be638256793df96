"""The engine with real bundles and threads. Order is forced with gates, never with timing."""

import asyncio
import gc
import os
import sys
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from support.bundles import CORES, SEPARATE_CORES, TWO_CORES, needs_two_cores, skipping_inputs
from support.engine import PATIENCE
from support.models import assert_matches, ints, make_model, node

import slicewright
from slicewright import DeadlineMissed, Engine, EngineClosed, ProcessorFailed, QueueFull, SlicewrightError
from slicewright.pipeline.runtime.engine.learned import Learned
from slicewright.pipeline.runtime.engine.scheduler import Scheduler

FIRST, SECOND = TWO_CORES[0], TWO_CORES[-1]
INPUTS = skipping_inputs()
LONG = PATIENCE * 1e3


@pytest.mark.parametrize("targets", ["cpu", ",".join(TWO_CORES), "ort", f"{FIRST}, ORT"])
def test_every_policy_gives_onnx_runtimes_answer(bundle, network, targets):
    with Engine(targets=targets) as engine:
        model = engine.register(bundle)
        processor = next(iter(engine.status()["processors"]))
        terms = {"deadline": {"deadline_ms": LONG}, "fixed": {"processor": processor.upper()}}
        requests = []
        for seed, policy in enumerate(engine.status()["queues"]):
            inputs = skipping_inputs(seed=seed)
            requests.append((inputs, model.submit(inputs, policy=policy, **terms.get(policy, {}))))
    assert len(requests) == 6
    for inputs, future in requests:
        assert_matches(future.result(0), network, inputs)


@needs_two_cores
def test_workers_are_pinned_and_the_caller_is_not(bundle, hooks):
    with Engine(TWO_CORES) as engine:
        model = engine.register(bundle)
        assert model.submit(INPUTS, processor=SECOND).result(PATIENCE)
    assert {(run[0], *run[3]) for run in hooks.runs} == set(zip(TWO_CORES, SEPARATE_CORES, strict=False))
    assert os.sched_getaffinity(0) == set(CORES)


def test_layers_for_onnx_runtime_and_several_shapes(lookup_bundle, lookup):
    with Engine(TWO_CORES) as engine:
        model = engine.register(lookup_bundle)
        for indices in (ints(5, 0, 1, -1), ints(2, 3)):
            future = model.submit({"i": indices}, processor=SECOND)
            assert_matches(future.result(PATIENCE), lookup, {"i": indices})
            assert future.processors == (SECOND, f"{SECOND}/ort", SECOND)


def test_a_model_whose_output_is_its_input(tmp_path):
    inputs = {"x": ints(1, 2)}
    bundle = slicewright.compile(make_model([], inputs, outputs="x"), output=tmp_path / "same")
    with Engine() as engine:
        assert engine.register(bundle).submit(inputs).result(PATIENCE)["x"].tolist() == [1, 2]


def test_an_output_that_is_an_input_is_safe_from_the_caller(tmp_path, hooks):
    inputs = {"x": ints(1, 2)}
    bundle = slicewright.compile(
        make_model([node("Neg", "x")], inputs, outputs="y x"), output=tmp_path / "both"
    )
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        future = model.submit(inputs)
        inputs["x"][...] = 0
        gate.open()
    assert {name: array.tolist() for name, array in future.result(0).items()} == {"y": [-1, -2], "x": [1, 2]}


def test_a_bad_input_fails_its_own_request_only(lookup_bundle, lookup):
    good = {"i": ints(1, 2)}
    with Engine(TWO_CORES) as engine:
        model = engine.register(lookup_bundle)
        bad = [{"i": ints(1, 99)}, {"i": ints(1)}, {"j": ints(1, 2)}, {"i": np.zeros(2)}, None]
        pairs = [(model.submit(inputs), model.submit(good)) for inputs in bad]
        for failing, passing in pairs:
            assert isinstance(failing.exception(PATIENCE), SlicewrightError)
            assert_matches(passing.result(PATIENCE), lookup, good)
        assert isinstance(pairs[0][0].exception(), IndexError)
        assert not any(state["failure"] for state in engine.status()["processors"].values())


def test_a_caller_may_refill_its_buffer(bundle, network, hooks):
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        buffers, futures = skipping_inputs(), []
        for seed in range(3):
            for name, array in skipping_inputs(seed=seed).items():
                buffers[name][...] = array
            futures.append(model.submit(buffers))
        buffers["x"][...] = np.nan
        gate.open()
    for seed, future in enumerate(futures):
        assert_matches(future.result(0), network, skipping_inputs(seed=seed))


def test_urgent_work_stops_background_work_which_then_goes_on(bundle, network, hooks):
    order = []
    with Engine(FIRST, min_share=0) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        background = model.submit(INPUTS, "background")
        gate.reached()
        urgent = model.submit(skipping_inputs(seed=1), deadline_ms=LONG)
        for future in (background, urgent):
            future.add_done_callback(order.append)
        gate.open()
    assert order == [urgent, background]
    assert_matches(background.result(0), network, INPUTS)
    assert_matches(urgent.result(0), network, skipping_inputs(seed=1))


def test_only_work_with_time_to_spare_offers_its_core_to_other_threads(bundle):
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        for policy in ("latency", "background", "energy", "deadline"):
            model.submit(INPUTS, policy, deadline_ms=LONG if policy == "deadline" else None).result(PATIENCE)
            with engine._dispatcher.lock:  # by then its workspace is back
                (memory,) = model._loaded[1][0]._idle[-1]._memories.values()
            assert memory.request.shares_core == (policy in ("background", "deadline"))


def test_waiting_and_running_requests_can_be_cancelled(bundle, network, hooks):
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        running, waiting, kept = (model.submit(INPUTS) for _ in range(3))
        gate.reached()
        assert running.cancel() and waiting.cancel() and waiting.cancel()
        assert wait([running, waiting], timeout=0).done == {running, waiting}
        assert engine.status()["queues"]["latency"] == 1
        gate.open()
        assert_matches(kept.result(PATIENCE), network, INPUTS)
        assert not kept.cancel()


def test_a_deadline_passes_while_the_worker_is_stuck(bundle, network, hooks):
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        model.submit(INPUTS, "background")
        gate.reached()
        dropped, late = (model.submit(INPUTS, deadline_ms=20, run_late=choice) for choice in (False, True))
        with pytest.raises(DeadlineMissed, match="deadline of 20 ms"):
            dropped.result(PATIENCE)
        gate.open()
        assert_matches(late.result(PATIENCE), network, INPUTS)


def test_an_estimate_that_is_too_high_does_not_drop_requests_for_ever(bundle):
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        engine._scheduler.processors[FIRST].pace.slowdown = 1e12
        model._loaded[1][0].costs.last_run = -1e12
        assert isinstance(model.submit(INPUTS, deadline_ms=LONG).exception(0), DeadlineMissed)
        model.submit(INPUTS, "background").result(PATIENCE)  # behind the engine's own trial run
        assert engine.status()["processors"][FIRST]["slowdown"] < 1e3


def test_a_full_queue_refuses(bundle, hooks):
    with Engine(FIRST, max_pending=2) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        futures = [model.submit(INPUTS) for _ in range(2)]
        with pytest.raises(QueueFull, match="max_pending"):
            model.submit(INPUTS)
        gate.open()
    assert all(future.result(0) for future in futures)


@needs_two_cores
def test_a_failing_processor_is_taken_out_until_restored(bundle, network, hooks, caplog):
    with Engine(TWO_CORES) as engine:
        model = engine.register(bundle)
        hooks.fail(FIRST, RuntimeError("machine check"))
        futures = [model.submit(INPUTS, processor=FIRST) for _ in range(5)]
        for future in futures:
            assert_matches(future.result(PATIENCE), network, INPUTS)
        assert "machine check" in engine.status()["processors"][FIRST]["failure"]
        del hooks.before[FIRST]
        avoiding = model.submit(INPUTS, processor=FIRST)
        avoiding.result(PATIENCE)
        engine.restore(FIRST)
        back = model.submit(INPUTS, processor=FIRST)
    assert (avoiding.processors, back.processors) == ((SECOND,), (FIRST,))
    assert f"{FIRST} failed" in caplog.text


def test_a_request_that_fails_everywhere_takes_out_nothing(bundle, network, hooks):
    with Engine(TWO_CORES) as engine:
        model = engine.register(bundle)
        for processor in TWO_CORES:
            hooks.fail(processor, RuntimeError("poison"))
        with pytest.raises(ProcessorFailed, match="poison"):
            model.submit(INPUTS).result(PATIENCE)
        hooks.before.clear()
        assert_matches(model.submit(INPUTS).result(PATIENCE), network, INPUTS)


def test_asyncio_awaits_and_cancels(bundle, network, hooks):
    async def client(model):
        gate = hooks.hold(FIRST)
        stuck = model.submit(INPUTS)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(stuck), 0.01)
        gate.open()
        return stuck, await asyncio.gather(*(asyncio.wrap_future(model.submit(INPUTS)) for _ in range(3)))

    with Engine(FIRST) as engine:
        stuck, results = asyncio.run(client(engine.register(bundle)))
    assert stuck.cancelled()
    for outputs in results:
        assert_matches(outputs, network, INPUTS)


def test_a_callback_may_block_on_the_engine_or_raise(bundle, hooks):
    results, called = [], threading.Event()
    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        future = model.submit(INPUTS)
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(
            lambda _: (results.append(model.submit(INPUTS).result(PATIENCE)), called.set())
        )
        gate.open()
        assert called.wait(PATIENCE)
    assert list(results[0]) == list(model.output_names)


def test_models_come_and_go_while_others_run(bundle, lookup_bundle, network):
    with Engine(TWO_CORES) as engine:
        staying = engine.register(bundle)
        futures = [staying.submit(INPUTS, "background") for _ in range(100)]
        visitor = engine.register(lookup_bundle, name="visitor")
        loaded = weakref.ref(visitor._loaded[1][0].loaded)
        last = visitor.submit({"i": ints(0, 1)}, "background")
        engine.unregister(visitor)
        assert last.result(0)
        with pytest.raises(EngineClosed, match="'visitor' was unregistered"):
            visitor.submit({"i": ints(0, 1)})
        for _ in range(2):  # each processor forgets the model that it ran last
            wait([staying.submit(INPUTS, processor=name) for name in TWO_CORES])
        gc.collect()
        assert loaded() is None
    assert_matches(futures[-1].result(0), network, INPUTS)


def test_warming_up_does_not_wait_behind_the_background_queue(bundle, hooks):
    with Engine(FIRST) as engine, ThreadPoolExecutor(1) as pool:
        model = engine.register(bundle)
        gate = hooks.hold(FIRST)
        backlog = [model.submit(INPUTS, "background") for _ in range(3)]
        gate.reached()
        registering = pool.submit(engine.register, bundle, name="new")
        while engine.status()["queues"]["background"] == len(backlog) and not registering.done():
            wait([registering], 0.005)
        order = []
        engine._dispatcher.observer = lambda job, *_: order.append(job.request.model)
        gate.open()
        registering.result(PATIENCE)
    assert order[:2] == [model.name, "new"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_leaving_on_an_exception_cancels_and_leaves_nothing_behind(bundle, hooks, error):
    threads, interval = set(threading.enumerate()), sys.getswitchinterval()
    with pytest.raises(error), Engine(FIRST) as engine:
        model = engine.register(bundle)
        assert sys.getswitchinterval() < interval
        gate = hooks.hold(FIRST)
        futures = [model.submit(INPUTS) for _ in range(5)]
        futures[0].add_done_callback(lambda _: gate.open())
        raise error
    for future in futures:
        with pytest.raises(CancelledError):
            future.result(0)
    assert (set(threading.enumerate()), sys.getswitchinterval()) == (threads, interval)
    with pytest.raises(EngineClosed, match="closed"):
        model.submit(INPUTS)
    engine.close()


@pytest.mark.parametrize("step", ["_consult", "_commit", "_plan_wake"])
def test_the_engine_works_on_after_ctrl_c_inside_a_decision(bundle, network, monkeypatch, step):
    original = getattr(Scheduler, step)

    def interrupted(*arguments):
        monkeypatch.undo()
        original(*arguments)
        raise KeyboardInterrupt

    with Engine(FIRST) as engine:
        model = engine.register(bundle)
        monkeypatch.setattr(Scheduler, step, interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.submit(INPUTS)
        assert_matches(model.submit(INPUTS).result(PATIENCE), network, INPUTS)
    assert not any(engine.status()["queues"].values())


def test_an_idle_engine_does_not_wake(bundle):
    def switches():
        ours = [thread for thread in threading.enumerate() if thread.name.startswith("slicewright")]
        texts = [Path(f"/proc/self/task/{thread.native_id}/status").read_text() for thread in ours]
        return [
            line for text in texts for line in text.splitlines() if "ctxt_switches" in line or "State" in line
        ]

    with Engine(TWO_CORES) as engine:
        engine.register(bundle).submit(INPUTS).result(PATIENCE)
        for _ in range(20):  # until the threads have gone to sleep
            before = switches()
            threading.Event().wait(0.25)
            if switches() == before and not any("running" in line for line in before):
                return
    pytest.fail("its threads keep waking")


def test_estimates_are_saved_and_used_again(bundle, tmp_path):
    path = tmp_path / "new folder" / "estimates.json"
    with Engine(FIRST, estimates=path) as engine:
        engine.register(bundle)
    engine.save_estimates(path)
    learned = Learned.read(path)
    ((row,),) = (model.processors[FIRST] for model in learned.models.values())
    row.seconds[0] = 1e6
    learned.save(path)
    with Engine(FIRST, estimates=path) as engine:
        future = engine.register(bundle, warm_up=False).submit(INPUTS, deadline_ms=LONG)
    assert "estimated 1e+09 ms" in str(future.exception(0))


def test_version_1_estimates_open_and_newer_ones_are_refused(tmp_path):
    sample = Path(__file__).with_name("estimates_v1.json")
    with Engine(estimates=sample) as engine:
        engine.save_estimates(tmp_path / "again.json")
    (model,) = Learned.read(tmp_path / "again.json").models.values()
    assert [row.seconds for row in model.processors["cpu@0"]] == [[0.004, 0.001], [0.007, 0.002]]
    (tmp_path / "newer.json").write_text('{"version": 2}')
    with pytest.raises(SlicewrightError, match="Upgrade"):
        Engine(estimates=tmp_path / "newer.json")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"policy": "soonest"}, "Unknown policy 'soonest'. The policies are deadline"),
        ({"policy": "deadline"}, "needs deadline_ms"),
        ({"policy": "fixed"}, "needs a processor"),
        ({"deadline_ms": float("nan")}, "number of milliseconds"),
        ({"deadline_ms": "25"}, "number of milliseconds"),
        ({"processor": "gpu"}, "has no gpu"),
    ],
)
def test_wrong_terms_are_refused_at_once(bundle, terms, message):
    with Engine() as engine, pytest.raises(SlicewrightError, match=message):
        engine.register(bundle, warm_up=False).submit(INPUTS, **terms)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": "gpu@99"}, "cannot use gpu@99"),
        ({"priorities": {"urgent": 1}}, "Unknown policy"),
        ({"min_share": 5}, "fraction"),
        ({"max_pending": 0}, "at least 1"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(SlicewrightError, match=message):
        Engine(**settings)


def test_a_bundle_that_no_processor_can_run_is_refused(lookup_bundle):
    with Engine("ort") as engine, pytest.raises(SlicewrightError, match="was compiled for cpu"):
        engine.register(lookup_bundle)
