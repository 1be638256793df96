"""Rewrites keep the digits of values with a large mean, and sums that count are found from the graph."""

import numpy as np
import onnx
import pytest
from support.models import floats, ints, normal, one_node
from support.normalising import normalised, ops, program

from slicewright.pipeline.frontend.exactness import exact_sums
from slicewright.pipeline.frontend.load import load_graph


@pytest.mark.parametrize(("centre", "spread"), [(101325, 10), (8.5, 1e-3), (1, 1e-4), (-4e6, 300)])
@pytest.mark.parametrize(
    "text",
    [
        "a = Sub x centre; b = Div a spread; y = Conv b w",
        "a = Div x spread; b = Sub a ratio; y = Conv b w",
        "a = Sub centre x; y = Conv a w",
        "a = Sub x centre; b = Conv a w; y = Div b spread",
        "a = BatchNormalization x gain bias means variances; y = Conv a w",
        "a = Conv x picker; b = Sub a centre; y = Div b spread",
        "a = MatMul x identity; b = Sub a centre; y = Div b spread",
    ],
)
def test_a_large_mean_cancels_no_digits(text, centre, spread):
    weights = {"centre": floats(centre), "spread": floats(spread), "ratio": floats(centre / spread)}
    weights |= {
        "means": floats(*[centre] * 4),
        "variances": floats(*[spread**2] * 4),
        "w": normal(8, 4, 1, 1),
    }
    weights |= {"identity": np.eye(4, dtype="f"), "picker": np.eye(4, dtype="f").reshape(4, 4, 1, 1)}
    normalised(*program(text, {"x": centre + spread * normal(2, 4, 4, 4)}, weights))


def test_mean_variance_normalisation_centres_first():
    normalised(*one_node("MeanVarianceNormalization", 200 + normal(2, 3, 4, 2)))


def test_a_scale_that_would_take_weights_out_of_range_stays():
    weights = {"w": normal(4, 4, 1, 1) * 1e12, "huge": floats(1e30)}
    assert ops(*program("a = Mul x huge; y = Conv a w", {"x": normal(1, 4, 2, 2) / 1e30}, weights)) == [
        "Mul",
        "Conv",
    ]


def test_the_usual_normalisation_of_pixels_still_folds():
    weights = {"w": normal(8, 4, 1, 1), "white": floats(255), "grey": floats(0.45), "spread": floats(0.22)}
    text = "a = Div x white; b = Sub a grey; c = Div b spread; y = Conv c w"
    assert ops(*program(text, weights=weights)) == ["Conv"]


FILTERS = {
    "ones": np.ones((4, 4, 3, 3), "f"),
    "blur": np.abs(normal(4, 4, 3, 3)),
    "whole": np.round(normal(4, 4, 3, 3) * 2),
    "signs": np.sign(normal(4, 4, 3, 3)) / 3,
    "learned": normal(4, 4, 3, 3),
    "first": ints(0),
}
PADDED = {"Conv": {"pads": [1] * 4}, "Cast": {"to": onnx.TensorProto.INT32}}


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("a = Conv x ones; y = Equal a zero", "a"),
        ("a = Conv x ones bias; y = Floor a", "a"),
        ("a = Conv x whole; y = Cast a", "a"),
        ("a = Conv x signs bias; y = Greater a two", "a"),
        ("a = Conv x ones; y = Clip a zero one", "a"),
        ("a = ConvTranspose x ones; b = Transpose a; y = Less b one", "a"),
        ("a = Conv x blur; b = Add a epsilon; c = Conv x learned; y = Div c b", "a"),
        ("a = Conv x ones; b = Relu a; c = Conv b whole; y = Round c", "a c"),
        ("a = Conv x learned; b = Abs a; y = Greater b zero", "a"),
        ("a = Conv x learned; y = Sign a", "a"),
        ("a = Conv x ones; y = Relu a", ""),
        ("a = Conv x learned bias; y = Greater a zero", ""),
        ("a = Conv x learned; y = Greater a half", ""),
        ("a = Conv x learned; b = Sigmoid a; y = Div x b", ""),
        ("a = Conv x learned; b = Conv a learned bias; y = ArgMax b", ""),
    ],
)
def test_sums_that_must_be_exact(text, exact):
    assert exact_sums(load_graph(program(text, weights=FILTERS, **PADDED)[0])) == set(exact.split())


@pytest.mark.parametrize(
    "text", ["a = Conv x ones; b = Div a three; y = Floor b", "a = Div x three; b = Conv a ones; y = Floor b"]
)
def test_no_scale_folds_into_a_count(text):
    assert "Div" in ops(*program(text, {"x": np.full((1, 4, 5, 5), 3, "f")}, FILTERS, **PADDED))
