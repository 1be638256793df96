"""Tuning a GPU's kernels, and fitting them to OpenCL's work-group limits, on the first OpenCL device."""

import json

import pytest
from support.gpu import needs_opencl
from support.models import make_model, node, normal
from support.modules import viewed

from slicewright.pipeline.backends.device.backend import texts_of
from slicewright.pipeline.backends.opencl import work_groups
from slicewright.pipeline.backends.opencl.backend import OpenclBackend
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.tuning import gpu_session
from slicewright.pipeline.tuning.tune import tune
from slicewright.schedules.tuning.store import Store
from slicewright.targets.devices import opencl_devices
from slicewright.targets.resolve import resolve_targets

pytestmark = needs_opencl

NODES = [node("MatMul", "x w", "h", name="product"), node("Softmax", "h", name="softmax")]
MODEL = make_model(NODES, {"x": normal(300, 16)}, {"w": normal(16, 64)})


def lowered(**options):
    return OpenclBackend(resolve_targets("opencl"), print).lower(viewed(MODEL), KernelOptions(**options))


@pytest.mark.slow
def test_a_winner_is_measured_recorded_and_used(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path / "cache"))
    race, ratios = gpu_session.GpuSession._race, []

    def won(*arguments):
        results = race(*arguments)
        ratios.append(results["product"][1] / results["product"][0])
        return {name: (default, default / 2) for name, (default, _) in results.items()}

    monkeypatch.setattr(gpu_session.GpuSession, "_race", won)
    ((_, outcome),) = tune(MODEL, "opencl", float("inf"), records=tmp_path / "records", most_trials=2)
    assert (outcome.trials, outcome.failures, len(ratios), min(ratios) > 0) == (2, 0, 3, True)
    (record,) = map(json.loads, (tmp_path / "records").read_text().splitlines())
    program = lowered(tuned=Store(tmp_path / "records").tuned)
    assert program.choices["product"].tuned
    assert program.choices["product"].q == record["config"]["down"] * record["config"]["across"]
    assert texts_of(program) != texts_of(lowered())


def test_only_the_layers_over_a_kernels_own_limit_get_smaller_kernels(monkeypatch):
    before = lowered()
    allowed = work_groups.allowed_threads(opencl_devices()[0], texts_of(before))
    assert all(allowed[step.kernel.symbol] >= step.kernel.threads for step in before.steps())
    monkeypatch.setattr(work_groups, "has_register_limits", lambda device: True)
    monkeypatch.setattr(
        work_groups, "allowed_threads", lambda _, texts: {x: 24 if "dense" in x else 1024 for x in texts}
    )
    threads = [
        {step.layer: step.kernel.threads for step in program.steps()} for program in (before, lowered())
    ]
    assert threads[1] == threads[0] | {"product": 16} != threads[0]
