"""Measures a finished bundle on this machine and plans it again, without the compiler."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from slicewright.pipeline.planning.plan import Plan, Request
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.profiling.by_size import resized
from slicewright.pipeline.profiling.choose import choose_plan
from slicewright.pipeline.profiling.measure import profile_variant
from slicewright.pipeline.profiling.power import check_request
from slicewright.pipeline.profiling.save import update_bundle
from slicewright.pipeline.profiling.summary import supported_units
from slicewright.pipeline.profiling.timer import ModelTimer
from slicewright.pipeline.profiling.unverified import check_unverified
from slicewright.pipeline.runtime.inputs import InputError, Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.pipeline.runtime.local import local_processor, started
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import resolve_targets

_WATCH_SECONDS = 10.0  # longer than a shared host usually stays slow
_WATCH_RUNS = 5000  # at most, so that a tiny model is not timed for that long


def profile_bundle(
    bundle: LoadedBundle,
    request: Request,
    platform: Path | None,
    samples: Sequence[Tensors],
    set_clocks: bool,
    progress: Callable[[str], None],
    watch_seconds: float | None = None,
) -> list[tuple[Profile, Plan]]:
    """A profile and a plan for each variant. The bundle changes only once every variant has its new plan."""
    given = {variant.index: arrays for variant, arrays in map(bundle.check_inputs, samples)}
    results = [
        reprofile_variant(
            bundle, index, request, platform, given.get(index), set_clocks, progress, watch_seconds
        )
        for index in range(len(bundle.variants))
    ]
    update_bundle(bundle, results)
    return results


def reprofile_variant(
    bundle: LoadedBundle,
    index: int,
    request: Request,
    platform: Path | None,
    inputs: Tensors | None,
    set_clocks: bool,
    progress: Callable[[str], None],
    watch_seconds: float | None = None,
) -> tuple[Profile, Plan]:
    """Measures and plans one variant, on checked `inputs` or else on made-up ones. Nothing is written."""
    processors = [
        local_processor(_with_platform_file(processor, platform)) for processor in bundle.processors
    ]
    check_request(request, processors)
    variant = bundle.variants[index]
    local = [started(variant, processor) for processor in processors]
    _check_runs_here(variant, local)
    inputs = made_up_inputs(variant, local) if inputs is None else resized(variant, inputs)
    local, notes = check_unverified(variant, local, inputs)
    if watch_seconds is None:
        watch_seconds = min(_WATCH_SECONDS, _WATCH_RUNS * _run_seconds(variant, local, inputs, runs=2))
    profile = profile_variant(
        variant,
        local,
        inputs,
        progress,
        set_clocks,
        bundle.manifest.name,
        cached=False,
        watch_seconds=watch_seconds,
    )
    plan = choose_plan(variant, local, profile, request, inputs, progress, set_clocks, watch_seconds)
    return profile, plan.model_copy(update={"notes": plan.notes + notes})


def _with_platform_file(processor: Processor, platform: Path | None) -> Processor:
    """A new platform file replaces what was declared. What the code was compiled for cannot change."""
    if platform is None:
        return processor
    (described,) = resolve_targets([processor.name], platform)
    return replace(processor, declared=described.declared)


def _check_runs_here(variant: LoadedVariant, processors: Sequence[Processor]) -> None:
    """Refuses a machine that cannot run the model, whose empty profile would replace a real one."""
    able = supported_units(variant, processors)
    for index, unit in enumerate(variant.units):
        if not any(processor.present and able[processor.name][index] for processor in processors):
            reasons = "; ".join(f"{p.name}: {p.description}" for p in processors if not p.present)
            raise SlicewrightError(
                f"No processor of this machine can run {unit.name!r} ({reasons}). The bundle is unchanged. "
                "Profile it on the machine that it is for."
            )


def _run_seconds(
    variant: LoadedVariant, processors: Sequence[Processor], inputs: Tensors, runs: int
) -> float:
    """The quickest of `runs` on the first processor that is present."""
    present = [processor for processor in processors if processor.present]
    with closing(ModelTimer(variant, present, supported_units(variant, processors), inputs)) as timer:
        route = timer.route(present[0]) if variant.units else []
        return min(float(timer.time_run(route).slices.sum()) for _ in range(runs))


def made_up_inputs(variant: LoadedVariant, processors: Sequence[Processor]) -> Tensors:
    """A bundle keeps no samples. Integers are 1, valid as a mask, a count and most indices, or else 0."""
    fix = "Give real ones with --sample-inputs FILE.npz."
    if untyped := [name for name in variant.inputs if name not in variant.types]:
        raise SlicewrightError(f"No value can be made up for the input {untyped[0]!r}. {fix}")
    rng = np.random.default_rng(0)
    for whole_number in (1, 0):
        inputs = {}
        for name in variant.inputs:
            shape, dtype = variant.types[name].shape, np.dtype(variant.types[name].dtype)
            filling = "a" if dtype.kind == "O" else whole_number
            values = rng.random(shape, np.float32) if dtype.kind == "f" else np.full(shape, filling)
            inputs[name] = np.asarray(values).astype(dtype)
        try:
            _run_seconds(variant, processors, inputs, runs=1)
        except (InputError, IndexError) as error:
            refusal = str(error)
        else:
            return inputs
    raise SlicewrightError(f"The model refuses made-up inputs. {fix} {refusal}")
