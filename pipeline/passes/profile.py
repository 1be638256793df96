"""Measures each unit, and the hand-overs between units, on each processor that is present."""

import tvm

from slicewright.pipeline.ir.attributes import Attribute
from slicewright.pipeline.job import Job, log
from slicewright.pipeline.passes.variant import VARIANT
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.profiling.measure import profile_variant
from slicewright.pipeline.runtime.inputs import Tensors

PROFILE = Attribute[Profile]("profile")


def profile(module: tvm.IRModule, job: Job, inputs: Tensors | None) -> tvm.IRModule:
    variant = VARIANT.of(module)
    measured = profile_variant(variant, variant.processors, inputs, log.info, job.set_clocks, job.name)
    return PROFILE.attach(module, measured)
