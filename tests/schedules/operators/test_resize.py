import numpy as np
import pytest
from support.operators import Node, check, floats, ints, is_native, rand

X = rand(1, 5, 7, 10)
RULES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def by_scales(*scales, **attributes):
    return Node("Resize", X, None, floats(1, 1, *scales), **attributes)


def by_sizes(*sizes, **attributes):
    return Node("Resize", X, None, None, ints(1, 5, *sizes), **attributes)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(rounding):
    nodes = [by_sizes(17, 6, nearest_mode=rounding, coordinate_transformation_mode=rule) for rule in RULES]
    check(*nodes, by_scales(2, 3, nearest_mode=rounding), tolerance=0)


@pytest.mark.parametrize("rule", RULES)
def test_linear(rule):
    options = {"mode": "linear", "coordinate_transformation_mode": rule}
    check(by_scales(1.5, 0.65, **options), by_sizes(1, 20, **options))


def test_linear_with_many_channels():
    check(Node("Resize", rand(1, 35, 4, 5), None, floats(1, 1, 2, 2), mode="linear"))


def test_cubic():
    excluding = by_scales(0.8, 1.7, mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    check(by_scales(2, 0.6, mode="cubic"), excluding, tolerance=1e-5)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode):
    check(by_scales(0.6, 1.5, mode=mode, antialias=1), tolerance=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop_extrapolates(mode):
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check(Node("Resize", X, floats(0.4, -0.2, 1.2, 0.7), None, ints(9, 6), axes=[2, 3], mode=mode, **options))


def test_aspect_ratio_policy_and_three_axes():
    kept = Node("Resize", X, None, None, ints(9, 20), axes=[2, 3], keep_aspect_ratio_policy="not_larger")
    check(kept, Node("Resize", rand(1, 3, 3, 4, 5), None, floats(1, 1, 2, 1.5, 2), mode="linear"))


def test_old_forms():
    check(*(Node("Resize", X, floats(1, 1, 1.5, 0.6), mode=mode) for mode in ["nearest", "linear"]), opset=10)
    check(Node("Upsample", X, scales=[1.0, 1.0, 2.0, 1.5]), opset=7)


def test_scales_known_only_at_run_time_are_not_native():
    assert not is_native(Node("Resize", X, None, np.float32([1, 1, 2, 2])))
