"""Models as a server's process sees them: threads, memory, fork and pickle.

What counts a process's threads or pages, or forks, runs in a new process, which imports no compiler.
"""

import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support.bundles import CORES, force_plan, needs_two_cores
from support.models import assert_matches, make_model, node, normal

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.local import local_processor

pytestmark = needs_two_cores
SETS = (256, 255, 254)
NETWORK = make_model(
    [node("MatMul", "x w", "a"), node("MatMul", "a w", "b"), node("MatMul", "b w", "y")],
    {"x": normal(256, 512)},
    {"w": normal(512, 512) / 23},
    shapes={"x": ["rows", 512]},
)
PREAMBLE = f"""if True:
    import gc, os, signal, sys, threading, time, warnings, numpy as np
    os.sched_setaffinity(0, {CORES[:2]})
    signal.alarm(200)
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
    import slicewright
    bundle, inputs = sys.argv[1], [{{"x": np.ones((rows, 512), "f")}} for rows in {SETS}]
    tasks = lambda: set(map(int, os.listdir("/proc/self/task")))
    before = tasks()
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    shapes = [{"x": (rows, 512)} for rows in SETS]
    folder = tmp_path_factory.mktemp("process") / "out"
    return slicewright.compile(NETWORK, "cpu,ort", folder, input_shapes=shapes, pins="*=cpu")


def plan(bundle, *processors):
    force_plan(bundle, processors)
    for number in range(1, len(SETS)):
        (bundle / f"plan.{number}.json").write_bytes((bundle / "plan.json").read_bytes())
    return bundle


def elsewhere(bundle, script):
    done = subprocess.run([sys.executable, "-c", PREAMBLE + script, bundle], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_weights_and_working_memory_do_not_add_up(bundle):
    script = """
    def run_all(models):
        for model in models:
            for each in inputs:
                model.run(each)

    run_all([slicewright.load(bundle, threads=1)])
    assert tasks() == before
    models = [slicewright.load(bundle) for _ in range(4)]
    run_all(models)
    started = tasks() - before
    assert len(started) <= 4  # ours, ONNX Runtime's shared one, and that of one session
    with slicewright.Engine("cpu,ort") as engine:
        for target in ("cpu", "ort"):
            engine.register(bundle, name=target).submit(inputs[0], processor=target).result()
        assert len(tasks() - before - started - {thread.native_id for thread in threading.enumerate()}) == 0

    maps = [line.split() for line in open("/proc/self/maps") if "cpu-weights" in line]
    assert [line[1] for line in maps] == ["r--p"]

    cpu_time = lambda: sum(time.clock_gettime(~task << 3 | 6) for task in started)
    time.sleep(0.1)
    used = cpu_time()
    time.sleep(0.1)
    assert cpu_time() - used < 0.005
    del models, engine
    gc.collect()
    time.sleep(0.05)
    assert len(tasks() - before) <= 1  # ONNX Runtime keeps its shared pool
    """
    elsewhere(plan(bundle, "cpu", "ort", "cpu"), script)


def test_requests_of_any_set_take_turns_in_one_arena(bundle):
    arenas = set()
    for variant in LoadedBundle(bundle).variants:
        workspace = variant.new_workspace()
        arenas.add(workspace.memory(variant.processors[0]).request.arena)
        workspace.end()
    assert len(arenas) == 1


@pytest.mark.parametrize("middle", ["cpu", "ort"])
def test_a_child_forked_during_runs_has_threads_and_can_drop_the_model_and_exit(bundle, middle):
    script = """
    model, done = slicewright.load(bundle), threading.Event()
    expected = model.run(inputs[0])["y"]

    def keep_busy():
        while not done.is_set():
            model.run(inputs[0])
            slicewright.load(bundle).run(inputs[1])

    (thread := threading.Thread(target=keep_busy)).start()
    for number in range(6):
        time.sleep(0.003 * number)
        if (child := os.fork()) == 0:
            signal.alarm(100)
            if number % 3:
                np.testing.assert_allclose(model.run(inputs[0])["y"], expected, atol=1e-4)
                assert len(tasks()) > 1
            if number % 2:
                del model
                gc.collect()
            sys.exit(0)
        if os.waitpid(child, 0)[1]:
            os._exit(1)
    done.set()
    thread.join()
    """
    elsewhere(plan(bundle, "cpu", middle, "cpu"), script)


def test_a_short_call_does_not_wait_for_the_whole_of_a_long_one(bundle, tmp_path):
    inputs = {"x": normal(1536, 1536)}
    network = make_model([node("MatMul", "x x")], inputs)
    (variant,) = LoadedBundle(slicewright.compile(network, "cpu", tmp_path / "long")).variants
    cpu, workspace = local_processor(variant.processors[0]), variant.new_workspace()
    executor, short = variant.new_executor(cpu), slicewright.load(plan(bundle, "cpu", "cpu", "cpu"))
    for _ in range(20):  # on a busy machine this thread may sleep through the long call
        workspace.begin(inputs)
        memory = workspace.hand_over(cpu, 0, 1)
        memory.request.lanes, seconds = 0, np.zeros(1)
        (thread := threading.Thread(target=executor.run, args=(memory, 0, 1, None, seconds))).start()
        while not memory.request.lanes:  # until it has the cores
            time.sleep(1e-4)
        short.run({"x": normal(256, 512)})
        so_far = seconds[0]
        thread.join()
        assert_matches(workspace.outputs(), network, inputs)
        if 0 < so_far < seconds[0]:
            return
    pytest.fail("the short call never ended before the long one")


def test_a_model_pickles_as_its_path(bundle):
    model, inputs = slicewright.load(plan(bundle, "cpu", "ort", "cpu"), threads=1), {"x": normal(255, 512)}
    pickled = pickle.dumps(model)
    assert len(pickled) < 200 + len(str(bundle))
    assert_matches(pickle.loads(pickled).run(inputs), NETWORK, inputs)
    assert pickle.dumps(pickle.loads(pickled)) == pickled


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_a_wrong_number_of_threads(bundle, threads):
    with pytest.raises(slicewright.SlicewrightError, match="threads must be a whole number"):
        slicewright.load(bundle, threads=threads)
