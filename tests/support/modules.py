"""A model as the passes leave it."""

from slicewright.pipeline.compiler import model_passes, run_passes
from slicewright.pipeline.frontend.import_graph import import_graph
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.read import read_model


def viewed(model, passes=None):
    """After `passes`, or else after all that no target has a say in."""
    module = import_graph(load_graph(model, {}))
    return read_model(run_passes(module, model_passes() if passes is None else passes))
