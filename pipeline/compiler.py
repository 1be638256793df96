"""The way of a model, from ONNX to a verified bundle."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from functools import partial
from pathlib import Path

import tvm

from slicewright.pipeline.backends.protocol import Backend, Code, KernelOptions
from slicewright.pipeline.backends.registry import backends_for
from slicewright.pipeline.bundle.manifest import VerificationRecord
from slicewright.pipeline.bundle.seal import seal
from slicewright.pipeline.bundle.staging import staged
from slicewright.pipeline.dump import Dump
from slicewright.pipeline.frontend.declared import describe_model
from slicewright.pipeline.frontend.import_graph import import_graph
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.frontend.sizes.fixing import load_for_sample
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.job import Case, Job, log
from slicewright.pipeline.passes.check_request import check_request
from slicewright.pipeline.passes.cut_units import cut_units
from slicewright.pipeline.passes.export import export
from slicewright.pipeline.passes.fall_back import fall_back
from slicewright.pipeline.passes.fuse_attention import fuse_attention
from slicewright.pipeline.passes.fuse_chains import fuse_chains
from slicewright.pipeline.passes.fuse_epilogues import fuse_epilogues
from slicewright.pipeline.passes.fuse_mobile_blocks import fuse_mobile_blocks
from slicewright.pipeline.passes.fuse_normalisation import fuse_normalisation
from slicewright.pipeline.passes.fuse_pooling import fuse_pooling
from slicewright.pipeline.passes.fuse_quantised import fuse_quantised
from slicewright.pipeline.passes.fuse_residuals import fuse_residuals
from slicewright.pipeline.passes.generate_code import generate_code
from slicewright.pipeline.passes.lower import lower
from slicewright.pipeline.passes.partition import partition
from slicewright.pipeline.passes.profile import profile
from slicewright.pipeline.passes.variant import CODE, VARIANT
from slicewright.pipeline.precision import error_limit, rounds
from slicewright.pipeline.profiling.remote import profile_remotely
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.pipeline.runtime.native.library import copy_runtime
from slicewright.pipeline.runtime.route import routes_to_verify
from slicewright.pipeline.verification.verify import Repairs, Verdict, Verifier
from slicewright.schedules.sizes import Undecided
from slicewright.schedules.tuning.store import Store
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.platform_file import read_platform
from slicewright.targets.processor import Kind
from slicewright.targets.resolve import for_integers

Pass = Callable[[tvm.IRModule], tvm.IRModule]


def model_passes(apart: Set[str] = frozenset()) -> list[Pass]:
    """Those that no target has a say in. The layers named in `apart` become units of their own."""
    return [
        partial(fuse_attention, apart=apart),
        fuse_epilogues,
        partial(fuse_quantised, apart=apart),
        fuse_chains,
        partial(fuse_pooling, apart=apart),
        partial(fuse_normalisation, apart=apart),
        partial(fuse_residuals, apart=apart),
        partial(fuse_mobile_blocks, apart=apart),
        partial(cut_units, apart=apart),
    ]


def _target_passes(
    job: Job,
    backends: Mapping[Kind, Backend],
    options: KernelOptions,
    inputs: Tensors | None,
    folder: Path,
    index: int,
) -> list[Pass]:
    return [
        partial(check_request, job=job),
        partial(lower, backends=backends, options=options),
        partial(generate_code, backends=backends, processors=job.processors, folder=folder, index=index),
        partial(fall_back, job=job),
        partial(profile, job=job, inputs=inputs),
        partial(partition, job=job, inputs=inputs),
        export,
    ]


def run_passes(module: tvm.IRModule, passes: Iterable[Pass], dump: Dump | None = None) -> tvm.IRModule:
    if dump:
        dump.write(0, import_graph.__name__, module)
    for number, step in enumerate(passes, 1):
        module = step(module)
        if dump:
            dump.write(number, getattr(step, "func", step).__name__, module)
    return module


def compile_bundle(job: Job, output: Path) -> None:
    store = Store(job.records, job.winograd)
    if job.precision not in (None, "float32"):
        for processor in (one for one in job.processors if not rounds(one, job.precision)):
            log.warning("%s computes in float32: it has no %s kernels.", processor.name, job.precision)
    with staged(output) as folder:
        variants, code = [], dict[Kind, Code]()
        for index, case in enumerate(job.cases):
            variant, code = _compile_variant(job, case, store, folder, index, code)
            variants.append(variant)
        processors = [processor for loaded in variants for processor in loaded.processors]
        runtime = copy_runtime(folder, next((each.cpu.isa.machine for each in processors if each.cpu), None))
        declared = describe_model(job.model)
        seal(folder, job.name, declared, processors, [loaded.variant for loaded in variants], runtime)
    store.warn(expect_use=True)
    if job.platform and read_platform(job.platform).rpc:
        _profile_there(job, job.platform, output)


def _compile_variant(
    job: Job, case: Case, store: Store, folder: Path, index: int, earlier: dict[Kind, Code]
) -> tuple[LoadedVariant, dict[Kind, Code]]:
    """Runs the passes, and runs them again with repairs for as long as verification asks for more."""
    log.info("Reading %s", " ".join([job.name, *(f"{name}={shape}" for name, shape in case.shapes.items())]))
    if case.samples and not case.shapes:
        graph = load_for_sample(job.model, case.sampled)
    else:
        graph = load_graph(job.model, case.shapes, case.sampled)
    if graph.quantised:
        job = replace(job, processors=for_integers(job.processors, job.platform))
    backends = backends_for(job.processors, log.info, earlier)
    precision = job.precision or graph.file_precision
    verifier = Verifier(job.model, graph, case.samples, error_limit(precision, job.processors), job.max_error)
    dump = Dump(job.dump_ir, index, backends) if job.dump_ir else None
    repairs = verifier.first_repairs
    while True:
        options = KernelOptions(winograd=job.winograd, largest_tile=repairs.largest_tile, tuned=store.tuned)
        options = replace(options, precision=precision, max_error=verifier.tolerance, exact=repairs.exact)
        passes = model_passes(repairs.apart) + _target_passes(
            job, backends, options, verifier.inputs, folder, index
        )
        try:
            module = run_passes(import_graph(graph, repairs.on_ort), passes, dump)
        except Undecided as error:
            raise SlicewrightError(
                f"A layer cannot be compiled for open sizes ({error}). Fix them with --input-shape."
            ) from error
        verdict = _verify(verifier, module, repairs)
        if verdict.repairs is None:
            break
        log.info("The result differs from ONNX Runtime's (%s). Compiling again.", verdict.note)
        for note in verdict.repairs.notes[len(repairs.notes) :]:
            log.warning("%s", note)
        repairs = verdict.repairs
    if verdict.error is None:
        log.warning("The bundle is unverified: %s.", verdict.note)
    variant = VARIANT.of(module)
    variant.variant.verification = VerificationRecord(
        error=verdict.error,
        note=verdict.note,
        difference=verdict.difference,
        repairs=list(repairs.notes),
        limit=verifier.tolerance,
    )
    return variant, CODE.of(module)


def _verify(verifier: Verifier, module: tvm.IRModule, repairs: Repairs) -> Verdict:
    """The first route that needs repair, or else the one with the largest error."""
    variant, units, verdicts = VARIANT.of(module), read_model(module).units, []
    for route in routes_to_verify(variant):
        log.info(
            "Verifying on %s", ", ".join(dict.fromkeys(part.processor.name for part in route)) or "the host"
        )
        verdicts.append(verifier.verify(variant, route, units, repairs))
        if verdicts[-1].repairs is not None:
            return verdicts[-1]
    absent = Verdict(note="this machine cannot run it")
    return max(verdicts, key=lambda verdict: (bool(verdict.difference), verdict.error or 0.0), default=absent)


def _profile_there(job: Job, platform: Path, output: Path) -> None:
    samples = [dict(case.samples) for case in job.cases if case.samples]
    try:
        profile_remotely(LoadedBundle(output), job.request, platform, samples, job.set_clocks, log.info)
    except SlicewrightError as error:
        log.warning("%s The bundle is not measured: `slicewright profile --platform` tries again.", error)
