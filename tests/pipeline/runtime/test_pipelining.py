import threading

import pytest
from support.bundles import TWO_CORES, force_plan, needs_two_cores, skipping_inputs, skipping_network
from support.models import assert_matches
from support.signals import at_each_step, ctrl_c

import slicewright
from slicewright.pipeline.runtime.runner import assign_locks
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.targets.processor import Processor

pytestmark = needs_two_cores
NETWORK, INPUTS = skipping_network(), skipping_inputs()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return slicewright.compile(NETWORK, [*TWO_CORES, "ort"], tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def model(bundle):
    force_plan(bundle, [TWO_CORES[0]] * 2 + [TWO_CORES[1]] * 3)
    return slicewright.load(bundle)


@pytest.mark.parametrize("placement", [(0, 0, 1, 1, 1), (0, 1, 0, 1, 0), (0, 2, 2, 1, 0), (1, 1, 1, 1, 1)])
def test_results_come_in_order_from_a_refilled_buffer(bundle, placement):
    force_plan(bundle, [[*TWO_CORES, "ort"][number] for number in placement])

    def camera():
        buffers = skipping_inputs()
        for seed in range(20):
            for name, array in skipping_inputs(seed=seed).items():
                buffers[name][...] = array
            yield buffers

    results = list(slicewright.load(bundle).stream(camera()))
    assert len(results) == 20
    for seed, outputs in enumerate(results):
        assert_matches(outputs, NETWORK, skipping_inputs(seed=seed))


def test_successive_inputs_are_in_different_slices_at_once(model, monkeypatch):
    meeting, starts, run = threading.Barrier(2, timeout=600), [], Workspace.run

    def meet(self, processor, executor, start, end):
        starts.append(start)
        if (start == 0 and starts.count(0) == 2) or (start > 0 and starts.count(start) == 1):
            meeting.wait()  # the second input's first slice, and the first input's second
        return run(self, processor, executor, start, end)

    monkeypatch.setattr(Workspace, "run", meet)
    assert len(list(model.stream([skipping_inputs()] * 2))) == 2


def test_a_bad_input_fails_after_the_results_before_it(model):
    results = model.stream([skipping_inputs(seed=0), skipping_inputs(seed=1), {}, skipping_inputs()])
    for seed in (0, 1):
        assert_matches(next(results), NETWORK, skipping_inputs(seed=seed))
    with pytest.raises(slicewright.SlicewrightError, match="Missing input"):
        next(results)


def test_an_endless_source_is_read_only_a_little_ahead_and_leaves_no_thread(model):
    threads, taken = set(threading.enumerate()), []

    def endless():
        while True:
            taken.append(None)
            yield skipping_inputs()

    results = model.stream(endless())
    for _ in range(5):
        next(results)
    results.close()
    assert len(taken) <= 5 + 2
    assert set(threading.enumerate()) <= threads


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_step_of_a_stream_does_not_hang(model):
    for signalled in at_each_step():
        try:
            with signalled(ctrl_c):
                list(model.stream([INPUTS] * 2))
        except RuntimeError as error:  # Python's own `Thread.start` can turn Ctrl-C into this
            assert isinstance(error.__context__, KeyboardInterrupt)
    assert_matches(next(model.stream([INPUTS])), NETWORK, INPUTS)


def test_only_processors_that_overlap_wait_for_each_other():
    cores = {"left": (0,), "right": (1,), "both": (0, 1)}
    locks = assign_locks(Processor(name, "cpu", cores=own) for name, own in cores.items())
    assert not set(locks["left"]) & set(locks["right"])
    assert locks["both"] == locks["left"] + locks["right"]
