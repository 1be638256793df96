import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import make_model, node, normal
from support.normalising import ops

EXTENTS = {"a": 2, "b": 3, "c": 4, "d": 1, "e": 5}


def einsum(equation, *shapes, constant=()):
    arrays = {f"x{i}": normal(*shape, seed=i) for i, shape in enumerate(shapes)}
    inputs = {name: array for name, array in arrays.items() if name not in constant}
    weights = {name: arrays[name] for name in constant}
    return ops(make_model([node("Einsum", list(arrays), equation=equation)], inputs, weights), inputs)


@pytest.mark.parametrize(
    ("equation", "shapes", "expected"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)], ["Transpose", "MatMul"]),
        ("kd, btk -> btd", [(4, 5), (2, 3, 4)], ["MatMul"]),
        ("...ij,...jk", [(7, 1, 3, 4), (1, 2, 4, 5)], None),
        ("i...,i->...", [(3, 2, 4), (3,)], None),
        ("i,j->ij", [(3,), (4,)], ["Reshape", "Reshape", "Mul"]),
        ("ii->i", [(3, 3)], ["Einsum"]),
    ],
)
def test_usual_equations(equation, shapes, expected):
    found = einsum(equation, *shapes)
    assert found == expected if expected else "Einsum" not in found


@settings(max_examples=40)
@given(st.data())
def test_any_equation_keeps_its_values(data):
    labels = st.lists(st.sampled_from(sorted(EXTENTS)), min_size=1, max_size=4, unique=True).map("".join)
    operands = data.draw(st.lists(labels, min_size=1, max_size=3))
    result = data.draw(st.none() | st.lists(st.sampled_from("".join(operands)), unique=True))
    equation = ",".join(operands) + ("" if result is None else "->" + "".join(result))
    shapes = [[EXTENTS[label] for label in operand] for operand in operands]
    constant = ["x0"] if len(operands) > 1 and data.draw(st.booleans()) else []
    assert "Einsum" not in einsum(equation, *shapes, constant=constant)
