import numpy as np
import pytest
from support.bundles import skipping_network
from support.engine import Hooks
from support.models import make_model, node, normal

import slicewright


@pytest.fixture
def hooks(monkeypatch):
    return Hooks(monkeypatch)


@pytest.fixture(scope="session")
def network():
    return skipping_network()


@pytest.fixture(scope="session")
def bundle(network, tmp_path_factory):
    return slicewright.compile(network, targets="cpu,ort", output=tmp_path_factory.mktemp("engine") / "net")


@pytest.fixture(scope="session")
def lookup():
    """Takes indices, and has a layer in the middle that only ONNX Runtime runs."""
    nodes = [
        node("Gather", "table i", "rows"),
        node("Det", "rows", "determinants"),
        node("Mul", "determinants determinants", "y"),
    ]
    return make_model(nodes, {"i": np.zeros(4, np.int64)}, {"table": normal(6, 3, 3)}, shapes={"i": ["n"]})


@pytest.fixture(scope="session")
def lookup_bundle(lookup, tmp_path_factory):
    output = tmp_path_factory.mktemp("engine") / "lookup"
    return slicewright.compile(lookup, output=output, input_shapes=[{"i": (4,)}, {"i": (2,)}])
