import numpy as np
import pytest
from support.models import make_model, node, normal

import slicewright


@pytest.fixture(scope="session")
def lookup():
    nodes = [node("Gather", "table i", "rows"), node("Mul", "rows x", "y"), node("Not", "flag", "other")]
    inputs = {"i": np.zeros(2, np.int64), "x": normal(2, 3), "flag": np.array([True, False])}
    return make_model(nodes, inputs, {"table": normal(6, 3)}, "y other", shapes={"i": ["n"], "x": ["n", 3]})


@pytest.fixture(scope="session")
def bundle(lookup, tmp_path_factory):
    shapes = [{"i": (rows,), "x": (rows, 3)} for rows in (2, 4)]
    return slicewright.compile(
        lookup, output=tmp_path_factory.mktemp("served") / "lookup", input_shapes=shapes
    )
