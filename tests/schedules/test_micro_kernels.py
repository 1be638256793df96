"""f, g and the choice of kernels follow the target's micro-kernels and rates."""

from dataclasses import replace

import pytest
from support.tuning import problem

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.choose import default_config
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.direct_search import DirectModel
from slicewright.schedules.cpu.problem_key import problem_key
from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.kernel import UnsupportedError
from slicewright.schedules.gpu.spec import cuda_spec
from slicewright.schedules.workloads import Dense, OperandTypes, TensorType, View
from slicewright.targets import micro_kernels
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.micro_kernels import FMA, MicroKernel
from slicewright.targets.rates import Rates

DOT = MicroKernel("dot", "uint16", "int16", "int32", depth=2, spare_registers=1, needs=("avx2",))


def with_types(posed, left, right):
    conv = replace(posed.conv, source=replace(posed.conv.source, dtype=left), filter_type=right)
    return replace(posed, conv=conv)


def test_a_fragment_of_a_warp_wide_product_takes_the_registers_that_ptx_gives_it():
    mma = MicroKernel("mma", "float16", "float16", "float32", rows=16, columns=8, depth=16, cores=32)
    assert (mma.left_registers, mma.right_registers, mma.sum_registers) == (4, 2, 4)


def test_a_target_offers_the_fastest_micro_kernel_whose_features_it_has(monkeypatch):
    slow = replace(DOT, name="slow", time=2.0, needs=())
    monkeypatch.setattr(micro_kernels, "MICRO_KERNELS", (FMA, slow, DOT))
    found = [problem(isa=isa).spec.isa.micro_kernel("uint16", "int16") for isa in ("avx2", "sse4")]
    assert found == [DOT, slow]


def test_f_g_and_the_tuning_key_follow_the_operands_types(monkeypatch):
    monkeypatch.setattr(micro_kernels, "MICRO_KERNELS", (FMA, DOT))
    floats, config = problem(isa="avx2"), DirectConfig(4, 16)
    wide, narrow = DirectModel(floats), DirectModel(with_types(floats, "uint16", "int16"))
    assert (narrow.filters, narrow.image) == (wide.filters / 2, wide.image / 2)
    assert narrow.g(config) == wide.g(config) + 1
    assert 0.45 < narrow.f(config) / wide.f(config) < 0.7
    assert costs.most_rows(DOT, 1, floats.spec) == costs.most_rows(FMA, 1, floats.spec) - 1
    assert problem_key(with_types(floats, "float32", "int16")) != problem_key(floats)


def test_types_that_no_micro_kernel_takes_get_no_kernel():
    with pytest.raises(SlicewrightError, match="multiplies float64 by float64"):
        default_config(with_types(problem(), "float64", "float64"))
    view = View.dense(TensorType((8, 8), "float64"))
    dense = Dense((8, 8), (8, 8), types=OperandTypes("float64", "float64", "float64"))
    with pytest.raises(UnsupportedError, match="element types"):
        choose_kernel(dense, [view, view], [view], cuda_spec(80))


def test_dear_transforms_make_the_direct_kernel_win():
    posed = problem(size=3, extent=28)
    dear = replace(posed, spec=replace(posed.spec, rates=Rates(operation=100.0)))
    assert not isinstance(default_config(posed), DirectConfig)
    assert isinstance(default_config(dear), DirectConfig)
