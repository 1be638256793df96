"""CUDA without a GPU: real nvcc output, behind a stand-in driver that runs the kernels on the host."""

import ctypes
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.bundles import force_plan, skipping_inputs, skipping_network
from support.cuda import compile_cpp, needs_toolkit, no_driver, stand_in_driver, toolkit_headers
from support.damage import damage
from support.models import assert_matches, make_model, node, normal
from zoo import NETWORKS

import slicewright
from slicewright.pipeline.bundle.device_library import open_library
from slicewright.pipeline.runtime.cuda import compiler
from slicewright.pipeline.runtime.errors import DeviceError
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.native.build import SOURCES
from slicewright.targets.resolve import resolve_targets


def compile_elsewhere(folder):
    """On a machine with no driver, and so for sm_80; then planned for the GPU."""
    with no_driver():
        slicewright.compile(skipping_network(), "cpu,gpu", folder)
    force_plan(folder, ["gpu"] * 5)
    return folder


def check(model, seed=0):
    assert_matches(model.run(skipping_inputs(seed=seed)), skipping_network(), skipping_inputs(seed=seed))


def remove_compilers(patch, tmp_path):
    which = shutil.which
    patch.setattr(shutil, "which", lambda name, **options: None if name == "nvcc" else which(name, **options))
    patch.setattr(compiler, "find_nvrtc", lambda: None)
    empty_cache(patch, tmp_path)


def empty_cache(patch, tmp_path):
    folder = tmp_path / "cuda-cache"
    folder.mkdir(exist_ok=True)
    patch.setattr(compiler, "cache_folder", lambda name: folder)
    return folder


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return compile_elsewhere(tmp_path_factory.mktemp("cuda") / "bundle")


@pytest.fixture
def gpu(bundle):
    with stand_in_driver() as stand_in:
        yield stand_in


def counting(gpu, *names):
    """A function that gives how far each count has risen since now."""
    before = [gpu.count(name) for name in names]
    return lambda: [gpu.count(name) - was for name, was in zip(names, before, strict=True)]


@needs_toolkit
def test_every_signature_and_constant_is_the_headers(tmp_path):
    lines = [
        "#define __CUDA_API_VERSION_INTERNAL",
        "#include <cuda.h>\n#include <cstddef>\n#include <utility>",
        # A value's size; for a pointer, minus the size of what it points to, or -1 if that is opaque.
        "template <class T, class = void> constexpr long target = 1;",
        "template <class T> constexpr long target<T, std::void_t<char[sizeof(T)]>> = sizeof(T);",
        "template <class T> constexpr long shape = sizeof(T);",
        "template <class T> constexpr long shape<T*> = -target<T>;",
        "template <class... P> std::integer_sequence<long, shape<P>...> shapes(CUresult (*)(P...));",
        'namespace ours {\n#include "cuda_api.h"\n#define DECLARE(f, ...) CUresult f(__VA_ARGS__);',
        "CUDA_FUNCTIONS(DECLARE)\n}",
        "#define SAME(f, ...) static_assert(std::is_same_v<decltype(shapes(f)), decltype(shapes(ours::f))>);",
        "CUDA_FUNCTIONS(SAME)",
    ]
    prefixes = {
        "CU_": ["STREAM_NON_BLOCKING", "EVENT_BLOCKING_SYNC"],
        "CU_DEVICE_ATTRIBUTE_": ["COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR"],
        "CU_FUNC_ATTRIBUTE_": ["MAX_DYNAMIC_SHARED_SIZE_BYTES"],
        "CUDA_ERROR_": ["OUT_OF_MEMORY", "NO_DEVICE"],
    }
    lines += [
        f"static_assert({prefix}{x} == +ours::{x});" for prefix, names in prefixes.items() for x in names
    ]
    lines += [
        f"static_assert(offsetof(CUDA_KERNEL_NODE_PARAMS_v1, {x}) == offsetof(ours::KernelNode, {x}));"
        for x in ("func", "gridDimX", "blockDimX", "sharedMemBytes", "kernelParams", "extra")
    ]
    compile_cpp("\n".join(lines), tmp_path / "checked.so", toolkit_headers(), f"-I{SOURCES}", "-w")


@needs_toolkit
def test_weights_go_up_once_and_a_slice_is_one_replayed_graph(bundle, gpu):
    risen = counting(gpu, "pageable copies", "cuGraphInstantiateWithFlags", "cuGraphLaunch")
    model = slicewright.load(bundle)
    check(model)
    pinned = counting(gpu, "pinned copies", "cuMemAlloc_v2", "cuMemHostAlloc")
    check(model, seed=1)
    assert risen() == [1, 1, 2]
    assert pinned() == [4, 0, 0]  # two inputs and two outputs; nothing between units


@needs_toolkit
def test_long_work_is_slept_through(bundle, gpu):
    gpu.set(delay_us=2000)
    model, risen = slicewright.load(bundle), counting(gpu, "cuEventSynchronize")
    for seed in range(3):
        check(model, seed)
    assert risen() == [2]  # the first run cannot know


@needs_toolkit
def test_a_dropped_model_frees_everything(bundle, gpu):
    risen = counting(gpu, "objects", "device bytes")
    model = slicewright.load(bundle)
    check(model)
    assert min(risen()) > 0
    del model
    gpu.count("objects")  # finalizers that the first collection runs let go of the rest
    assert risen() == [0, 0]


@needs_toolkit
def test_crossing_plans_from_several_threads(bundle, gpu, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "bundle")
    force_plan(folder, ["gpu", "cpu", "gpu", "cpu", "gpu"])
    model = slicewright.load(folder)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: check(model, seed), range(9)))


@needs_toolkit
def test_units_are_timed_by_events_on_the_requests_own_stream(bundle, gpu):
    (variant,), (device,) = LoadedBundle(bundle).variants, resolve_targets("gpu")
    workspace, seconds = variant.new_workspace(), np.zeros(5)
    workspace.begin(skipping_inputs())
    workspace.memory(device)
    risen = counting(gpu, "cuStreamCreate", "cuEventElapsedTime")
    workspace.run(device, variant.new_executor(device), 0, 2, seconds=seconds)
    workspace.run(device, variant.new_executor(device), 2, 5, ctypes.c_int32(0), seconds)
    assert risen() == [0, 5]
    assert (seconds > 0).all()
    assert_matches(workspace.outputs(), skipping_network(), skipping_inputs())


@needs_toolkit
@pytest.mark.slow
def test_a_network_compiled_and_measured_on_the_gpu(gpu, tmp_path):
    model, inputs = NETWORKS["odd_channels"](size=32), {"input": normal(1, 3, 32, 32)}
    folder = slicewright.compile(model, "gpu", tmp_path / "bundle", strict=True)
    (variant,) = LoadedBundle(folder).variants
    assert variant.plan.seconds is not None
    assert not variant.variant.verification.repairs
    assert_matches(slicewright.load(folder).run(inputs), model, inputs)


@needs_toolkit
def test_an_index_out_of_range(gpu, tmp_path):
    good = {"x": np.int32([3, -1])}
    model = make_model([node("Gather", "table x")], good, {"table": normal(5, 4)})
    loaded = slicewright.load(slicewright.compile(model, "gpu", tmp_path / "bundle", strict=True))
    with pytest.raises(IndexError, match="out of range"):
        loaded.run({"x": np.int32([-6, 0])})
    assert_matches(loaded.run(good), model, good)


@needs_toolkit
@pytest.mark.parametrize(("capability", "form"), [(80, "cubins"), (86, "cubins"), (90, "ptx")])
def test_a_later_gpu_needs_no_compiler(bundle, gpu, monkeypatch, tmp_path, capability, form):
    remove_compilers(monkeypatch, tmp_path)
    gpu.set(capability=capability)
    risen = counting(gpu, form, "cuModuleLoadData")
    check(slicewright.load(bundle))
    assert risen()[0] == risen()[1] > 0


@needs_toolkit
def test_too_little_shared_memory_is_said(bundle, gpu):
    gpu.set(shared=16)
    with pytest.warns(UserWarning, match="too little shared memory"):
        check(slicewright.load(bundle))


@needs_toolkit
def test_source_is_compiled_once_even_if_the_cache_is_damaged(gpu, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        remove_compilers(patch, tmp_path)
        folder = compile_elsewhere(tmp_path / "bundle")
        with pytest.warns(UserWarning, match="as source.*Install NVRTC"):
            check(slicewright.load(folder))
    cache = empty_cache(monkeypatch, tmp_path)
    check(slicewright.load(folder))
    damage(next(cache.iterdir()), "flipped")
    check(slicewright.load(folder))
    remove_compilers(monkeypatch, tmp_path)
    risen = counting(gpu, "cuGraphLaunch")
    check(slicewright.load(folder))
    assert risen() == [1]


@needs_toolkit
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"capability": 75}, r"GPU 0 is sm_75, but the bundle's code is for sm_80.*Using cpu"),
        ({"memory": 1000}, r"GPU 0 is out of memory: the model's weights need.*Using cpu"),
        ({"memory": 6000}, r"GPU 0 is out of memory: a request's tensors need.*Using cpu"),
        ({"init": 100}, r"no CUDA device.*Using cpu"),
    ],
)
def test_a_gpu_that_cannot_start_leaves_the_plan_to_the_cpu(
    bundle, gpu, monkeypatch, tmp_path, settings, message
):
    remove_compilers(monkeypatch, tmp_path)
    gpu.set(**settings)
    with pytest.warns(UserWarning, match=message):
        check(slicewright.load(bundle))


@needs_toolkit
def test_a_failed_launch_is_an_error_and_not_a_result(bundle, gpu):
    model = slicewright.load(bundle)
    gpu.set(fault=1)
    with pytest.raises(DeviceError, match=r"GPU 0 failed.*CUDA_ERROR_LAUNCH_FAILED"):
        model.run(skipping_inputs())


def test_no_driver_and_no_compiler(monkeypatch, tmp_path):
    remove_compilers(monkeypatch, tmp_path)
    folder = compile_elsewhere(tmp_path / "bundle")
    (library,) = folder.glob("gpu-*.so")
    assert b"__global__" in library.read_bytes()
    assert ctypes.string_at(ctypes.CDLL(library).slicewright_archive, 2) == b"PK"
    with no_driver():
        with pytest.raises(DeviceError, match="NVIDIA driver is missing"):
            LoadedBundle(folder).variants[0].new_executor(*resolve_targets("gpu"))
        with pytest.warns(UserWarning, match="Using cpu"):
            check(slicewright.load(folder))


@needs_toolkit
def test_running_imports_no_compiler(bundle, gpu, monkeypatch):
    slicewright.load(bundle)  # makes the host builds of its kernels
    monkeypatch.setenv("LD_LIBRARY_PATH", str(gpu.path.parent), prepend=":")
    script = """if True:
        import sys, numpy as np, slicewright
        inputs = {"x": np.ones((1, 3, 6, 5), "f"), "late": np.ones((1, 8, 6, 5), "f")}
        slicewright.load(sys.argv[1]).run(inputs)
        print(*{"tvm", "onnx", "onnxruntime"} & set(sys.modules))
    """
    assert (
        subprocess.check_output([sys.executable, "-W", "error::UserWarning", "-c", script, bundle]) == b"\n"
    )


@pytest.mark.skipif(compiler.find_nvrtc() is None, reason="needs NVRTC")
def test_nvrtc_compiles_the_same_source(bundle):
    library = open_library(bundle, LoadedBundle(bundle).variants[0].record("gpu"))
    compiled = compiler.find_nvrtc().compile(library.preamble + "".join(library.sources.values()), "sm_87")
    assert compiled.cubin.startswith(b"\x7fELF")
    assert all(f".entry {symbol}(".encode() in compiled.ptx for symbol in library.sources)
    with pytest.raises(compiler.CompilerError, match="NVRTC says"):
        compiler.find_nvrtc().compile("nonsense", "sm_87")
