"""Runs the planner's dynamic program, and rewrites `main` from one call a unit into one call a slice."""

from collections.abc import Sequence

import tvm

from slicewright.pipeline.ir.attributes import Attribute
from slicewright.pipeline.ir.functions import read_calls
from slicewright.pipeline.ir.rewrite import Group, outline
from slicewright.pipeline.job import Job, log
from slicewright.pipeline.passes.profile import PROFILE
from slicewright.pipeline.passes.variant import VARIANT
from slicewright.pipeline.planning.plan import Plan, Slice
from slicewright.pipeline.profiling.choose import choose_plan
from slicewright.pipeline.runtime.inputs import Tensors

PLAN = Attribute[Plan]("plan")


def partition(module: tvm.IRModule, job: Job, inputs: Tensors | None) -> tvm.IRModule:
    variant, profile = VARIANT.of(module), PROFILE.of(module)
    plan = choose_plan(variant, variant.processors, profile, job.request, inputs, log.info, job.set_clocks)
    return PLAN.attach(outline_slices(module, plan.slices), plan)


def outline_slices(module: tvm.IRModule, slices: Sequence[Slice]) -> tvm.IRModule:
    """Each slice becomes a function that names its processor."""
    count = len(read_calls(module["main"]))
    if [unit for part in slices for unit in range(part.start, part.end)] != list(range(count)):
        raise ValueError(f"The slices do not cover the {count} units in order.")
    groups = [
        Group(f"slice_{number}", range(part.start, part.end), {"processor": part.processor})
        for number, part in enumerate(slices)
    ]
    return outline(module, groups)
