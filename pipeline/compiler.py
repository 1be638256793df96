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
from slicewright.pipeline.planning.request import match_pins
from slicewright.pipeline.profiling.choose import choose_plan
from slicewright.pipeline.profiling.measure import profile_variant
from slicewright.pipeline.profiling.remote import profile_remotely
from slicewright.pipeline.profiling.save import save
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.pipeline.runtime.route import routes_to_verify
from slicewright.pipeline.verification.verify import Repairs, Verdict, Verifier
from slicewright.schedules.tuning.store import Store
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.platform_file import read_platform


def compile_bundle(job: Job, output: Path) -> None:
    store = Store(job.records, job.winograd)
    with staged(output) as folder:
        variants = [_compile_variant(job, case, store, folder, index) for index, case in enumerate(job.cases)]
        seal(folder, job.name, variants)
    store.warn(expect_use=True)
    if job.platform and read_platform(job.platform).rpc:
        _profile_there(job, job.platform, output)


def _profile_there(job: Job, platform: Path, output: Path) -> None:
    samples = [dict(case.samples) for case in job.cases if case.samples]
    try:
        profile_remotely(LoadedBundle(output), job.request, platform, samples, job.set_clocks, log.info)
    except SlicewrightError as error:
        log.warning("%s The bundle is not measured: `slicewright profile --platform` tries again.", error)


def _compile_variant(job: Job, case: Case, store: Store, folder: Path, index: int) -> LoadedVariant:
    log.info("Reading %s", " ".join([job.name, *(f"{name}={shape}" for name, shape in case.shapes.items())]))
    graph = load_graph(job.model, case.shapes)
    verifier = Verifier(job.model, graph, case.samples)
    repairs = verifier.first_repairs
    while True:
        units = repairs.units(graph)  # fuses layers, then cuts units
        options = KernelOptions(winograd=job.winograd, largest_tile=repairs.largest_tile, tuned=store.tuned)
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
        error=verdict.error, note=verdict.note, difference=verdict.difference, repairs=list(repairs.notes)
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
    _check_pins(job, units)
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


def _check_pins(job: Job, units: Sequence[Unit]) -> None:
    """A mistyped pattern should not cost a compile."""
    layers = [(number, layer) for number, unit in enumerate(units) for layer in unit.layers]
    names = [(number, layer.name) for number, layer in layers]
    names += [(number, node.name) for number, layer in layers for node in layer.nodes]
    match_pins(names, job.request.pins, [processor.name for processor in job.processors])


def _verify(verifier: Verifier, variant: LoadedVariant, units: Sequence[Unit], repairs: Repairs) -> Verdict:
    """The first route that needs repair, or else the one with the largest error."""
    verdicts = []
    for route in routes_to_verify(variant):
        log.info(
            "Verifying on %s", ", ".join(dict.fromkeys(part.processor.name for part in route)) or "the host"
        )
        verdicts.append(verifier.verify(variant, route, units, repairs))
        if verdicts[-1].repairs is not None:
            return verdicts[-1]
    absent = Verdict(note="this machine cannot run it")
    return max(verdicts, key=lambda verdict: (bool(verdict.difference), verdict.error or 0.0), default=absent)
