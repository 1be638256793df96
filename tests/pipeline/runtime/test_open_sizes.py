"""A bundle with open sizes at run time: refusals, the caller's buffers, plans by size and the engine."""

import ctypes
import math
import mmap

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.models import assert_matches, normal
from support.open_models import Net

import slicewright
from slicewright.pipeline.planning.plan import Plan, SizePlan, Slice
from slicewright.pipeline.runtime.errors import InputError
from slicewright.pipeline.runtime.loaded import LoadedBundle

NET = Net(cache=["n", "past", 20], x=["n", "new", 20], bias=["total"])
GROWN = NET.Concat("cache", NET.MatMul("x", NET.weight(20, 20)), axis=1)
NET.returning(GROWN, NET.Add(NET.ReduceSum(GROWN, [2], keepdims=0), "bias"))


def request(n=2, past=3, new=2, total=None):
    return NET.inputs({"n": n, "past": past, "new": new, "total": past + new if total is None else total})


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return slicewright.compile(
        NET.model,
        "cpu,ort",
        tmp_path_factory.mktemp("open") / "out",
        input_shapes={"x": [(1, 8), (0, 300), 20]},
        pins="*=cpu",
    )


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (request(n=9), "n is 9, outside its range of 1:8"),
        (request(total=4), r"node 'Add\w+' \(Add\) needs equal sizes, and gets 5 and 4"),
        (request() | {"cache": normal(3, 3, 20)}, "axis 0 of 'cache' is 3, while the other inputs make n 2"),
        (request() | {"x": normal(2, 2, 21)}, r"compiled for .*'x' \(1:8, 0:300, 20\)"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(bundle, inputs, message):
    with pytest.raises(InputError, match=message):
        slicewright.load(bundle).run(inputs)


def test_a_huge_request_is_refused_before_its_data_are_read(bundle):
    shapes = {"cache": (8, 2**30, 20), "x": (8, 1, 20), "bias": (2**30 + 1,)}
    unbacked = {name: as_strided(normal(1), (math.prod(x),), (4,)).reshape(x) for name, x in shapes.items()}
    with pytest.raises(InputError, match="in bytes, needs a size of at most 8589934592"):
        slicewright.load(bundle).run(unbacked)


def at_the_end_of_memory(array):
    """A copy after which the next page cannot be read."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0
    )
    copy = pages[mmap.PAGESIZE - array.nbytes : mmap.PAGESIZE].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("place", [np.copy, at_the_end_of_memory])
def test_the_callers_buffers_are_used_and_its_inputs_left_alone(bundle, place):
    assert LoadedBundle(bundle).variants[0].record("cpu").movable[:4] == ["cache", "x", "bias", GROWN]
    model, inputs = slicewright.load(bundle), {name: place(x) for name, x in request().items()}
    out = {GROWN: place(np.full((2, 5, 20), np.nan, np.float32))}
    outputs = model.run(inputs, out=out)
    assert outputs[GROWN] is out[GROWN]
    assert_matches(outputs, NET.model, request())
    assert all(np.array_equal(inputs[name], x) for name, x in request().items())


def test_an_output_may_overlap_an_input(bundle):
    inputs, memory = request(), np.zeros(200, np.float32)
    memory[:120] = inputs["cache"].ravel()
    given = inputs | {"cache": memory[:120].reshape(2, 3, 20)}
    outputs = slicewright.load(bundle).run(given, out={GROWN: memory.reshape(2, 5, 20)})
    assert_matches(outputs, NET.model, inputs)


@pytest.mark.parametrize(
    "out", [{GROWN: normal(2, 4, 20)}, {GROWN: normal(2, 20, 5).swapaxes(1, 2)}, {"y": 0}]
)
def test_a_buffer_that_does_not_fit_is_refused(bundle, out):
    with pytest.raises(InputError, match="`out"):
        slicewright.load(bundle).run(request(), out=out)


def test_a_request_takes_the_slices_for_its_size(tmp_path):
    net = Net(ids=["n"])
    bundle = slicewright.compile(
        net.returning(net.Gather(net.weight(9, 4), "ids")).model, "cpu,ort", tmp_path / "out"
    )
    (variant,) = LoadedBundle(bundle).variants
    works = [point.work for point in variant.profile.by_size]
    assert min(works) < works[0] < max(works) and variant.profile.by_size[0].sizes == {"n": 64}

    cpu, ort = ([Slice(processor=name, start=0, end=1)] for name in ("cpu", "ort"))
    Plan(slices=cpu, by_size=[SizePlan(sizes={}, least_work=works[0] + 1, slices=ort)]).write(
        bundle / "plan.json"
    )
    for count, message in [(64, "out of range in or after layer"), (65, "ONNX Runtime failed")]:
        with pytest.raises(IndexError, match=message):
            slicewright.load(bundle).run({"ids": np.full(count, 9)})


def test_the_engine_estimates_by_size(bundle):
    with slicewright.Engine("cpu") as engine:
        model = engine.register(bundle)
        variant, small, large = model._opened()[1][0], request(1, 1, 1), request(8, 700, 300)
        for inputs in (small, large):
            assert_matches(model.submit(inputs).result(), NET.model, inputs)
        assert variant.sizes.start_for(request(8, 701, 300)) is variant.sizes.start_for(large)
        assert variant.sizes.start_for(small) is not variant.sizes.start_for(large)
