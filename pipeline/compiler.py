"""The way of a model, from ONNX to a verified bundle."""

from collections.abc import Sequence
from pathlib import Path

from slicewright.pipeline.bundle.describe import seal
from slicewright.pipeline.bundle.exports import Exports
from slicewright.pipeline.bundle.manifest import MODULE, VerificationRecord
from slicewright.pipeline.bundle.staging import staged
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.job import Case, Job, log
from slicewright.pipeline.passes.import_units import import_units
from slicewright.pipeline.passes.layers import KernelOptions, Unit
from slicewright.pipeline.passes.partition_main import partition_main, read_slices
from slicewright.pipeline.profiling.choose import choose_plan
from slicewright.pipeline.profiling.measure import profile_variant
from slicewright.pipeline.profiling.save import save
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import routes_to_verify
from slicewright.pipeline.verification.verify import Repairs, Verdict, Verifier


def compile_bundle(job: Job, output: Path) -> None:
    with staged(output) as folder:
        variants = [_compile_variant(job, case, folder, index) for index, case in enumerate(job.cases)]
        seal(folder, job.name, variants)


def _compile_variant(job: Job, case: Case, folder: Path, index: int) -> LoadedVariant:
    log.info("Reading %s", " ".join([job.name, *(f"{name}={shape}" for name, shape in case.shapes.items())]))
    graph = load_graph(job.model, case.shapes)
    verifier = Verifier(job.model, graph, case.samples)
    repairs = Repairs()
    while True:
        units = repairs.units(graph)  # fuses layers, then cuts units
        options = KernelOptions(winograd=job.winograd, largest_tile=repairs.largest_tile)
        variant = _build(job, graph, units, options, verifier.inputs, folder, index)
        verdict = _verify(verifier, variant, units, repairs)
        if verdict.repairs is None:
            break
        log.info("The result differs from ONNX Runtime's (%s). Compiling again.", verdict.note)
        for note in verdict.repairs.notes[len(repairs.notes) :]:
            log.warning("%s", note)
        repairs = verdict.repairs
    if verdict.error is None:
        log.warning("The bundle is unverified: %s.", verdict.note)
    variant.variant.verification = VerificationRecord(
        error=verdict.error, note=verdict.note, repairs=list(repairs.notes)
    )
    return variant


def _build(
    job: Job,
    graph: Graph,
    units: Sequence[Unit],
    options: KernelOptions,
    inputs: Tensors | None,
    folder: Path,
    index: int,
) -> LoadedVariant:
    module = import_units(graph, units)
    exports = Exports(job, graph, units, options, folder, index)
    draft = exports.variant
    profile = profile_variant(draft, draft.processors, inputs, log.info, job.set_clocks, job.name)
    plan = choose_plan(draft, draft.processors, profile, job.request, inputs, log.info, job.set_clocks)
    module = partition_main(plan.slices)(module)
    exports.add_slices(read_slices(module))
    variant = exports.variant
    save(variant, profile, plan)
    variant.path(MODULE).write_text(module.script(), encoding="utf-8")
    return variant


def _verify(verifier: Verifier, variant: LoadedVariant, units: Sequence[Unit], repairs: Repairs) -> Verdict:
    """The first route that needs repair, or else the one with the largest error."""
    verdicts = []
    for route in routes_to_verify(variant):
        log.info(
            "Verifying on %s", ", ".join(dict.fromkeys(leg.processor.name for leg in route)) or "the host"
        )
        verdicts.append(verifier.verify(variant, route, units, repairs))
        if verdicts[-1].repairs is not None:
            return verdicts[-1]
    absent = Verdict(note="this machine cannot run it")
    return max(verdicts, key=lambda verdict: verdict.error or 0.0, default=absent)
