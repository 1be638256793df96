"""`slicewright tune`: checks what is asked for, and tunes each set of input shapes in turn."""

import itertools
import math
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from slicewright.pipeline.api import model_source
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.compiler import model_passes, run_passes
from slicewright.pipeline.frontend.import_graph import import_graph
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.graph import Graph
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.job import log, make_cases
from slicewright.pipeline.precision import check_precision, error_limit
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.tuning import gpu_worker, worker
from slicewright.pipeline.tuning.gpu_session import GpuSession
from slicewright.pipeline.tuning.outcome import Outcome
from slicewright.pipeline.tuning.session import run_session
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.schedules.tuning.store import Recorded, Store
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.platform_file import Rpc, read_platform
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import for_integers, resolve_targets
from slicewright.targets.toolchain import c_compiler
from slicewright.targets.workers.farm import Farm, find_devices

Session = Callable[[Path, float, float], Outcome]  # takes a folder, its deadline and the most trials


def tune(
    model: Path | None,
    targets: str,
    deadline: float | None,
    shape_sets: Sequence[Mapping[str, Sequence[int | tuple[int, int]]]] = (),
    platform: Path | None = None,
    records: Path | None = None,
    winograd: bool = True,
    most_trials: float = math.inf,
    precision: str | None = None,
) -> Iterator[tuple[str, Outcome]]:
    """Until `deadline` on the monotonic clock. With none, it only writes the known winners to `records`."""
    check_precision(precision, None)
    rpc = read_platform(platform).rpc if platform else None
    groups = _by_kind(resolve_targets(targets, platform), measured_here=deadline is not None and not rpc)
    cases, store = make_cases(shape_sets, []), Store(records, winograd, create=True)
    name, source = model_source(model)
    for number, (case, processors) in enumerate(jobs := list(itertools.product(cases, groups))):
        title = " ".join([name, *(f"{tensor}={shape}" for tensor, shape in case.shapes.items())])
        title += "" if processors[0].kind == "cpu" else f" on {processors[0].name}"
        log.info("Reading %s", title)
        graph = load_graph(source, case.shapes)
        graph = graph.at(graph.sizes.typical)
        if processors[0].kind == "cpu":
            problems, run = _for_cpus(graph, processors, platform, rpc, winograd, store)
        else:
            options = KernelOptions(winograd, precision=precision or graph.file_precision)
            problems, run = _for_gpu(graph, processors[0], platform, rpc, options, store)
        outcome = None
        if not problems:
            log.warning("%s has no layer to tune: no convolution, dense layer or attention.", title)
        elif deadline is not None:
            ends = time.monotonic() + (deadline - time.monotonic()) / (len(jobs) - number)
            with tempfile.TemporaryDirectory(prefix="slicewright-") as folder:
                outcome = run(Path(folder), ends, most_trials)
        if records:
            log.info("Exported the winners of %d workloads to %s", store.export(problems), records)
        store.warn()
        if outcome:
            yield title, outcome
            if outcome.interrupted:
                return


def _by_kind(processors: Sequence[Processor], measured_here: bool) -> list[list[Processor]]:
    """The processors of a kind share their kernels. A GPU that is missing is left out if others are not."""
    ours = [processor for processor in processors if KINDS[processor.kind].has_our_kernels]
    if not ours:
        raise SlicewrightError(
            "ONNX Runtime's kernels are not tuned. Add cpu, gpu or opencl to the --targets."
        )
    missing = [processor for processor in ours if measured_here and not processor.present]
    for processor in missing:
        message = (
            f"{processor.name} cannot be measured here, as {processor.description}. Tune on the machine "
            "that it is for, or name that machine's RPC server in an [rpc] table of the platform file."
        )
        if processor.kind == "cpu" or missing == ours:
            raise SlicewrightError(message)
        log.warning("%s", message)
    usable = [processor for processor in ours if processor not in missing]
    return [[one for one in usable if one.kind == kind] for kind in dict.fromkeys(x.kind for x in usable)]


def _for_cpus(
    graph: Graph,
    cpus: Sequence[Processor],
    platform: Path | None,
    rpc: Rpc | None,
    winograd: bool,
    store: Store,
) -> tuple[Collection[Recorded], Session]:
    tunable = TunableModel(graph, for_integers(cpus, platform) if graph.quantised else cpus, winograd)

    def run(folder: Path, ends: float, most_trials: float) -> Outcome:
        with closing(_farm(tunable, rpc)) as farm:
            return run_session(tunable, store, farm, folder, ends, most_trials)

    return tunable.units_of, run


def _for_gpu(
    graph: Graph, gpu: Processor, platform: Path | None, rpc: Rpc | None, options: KernelOptions, store: Store
) -> tuple[Collection[Recorded], Session]:
    model = read_model(run_passes(import_graph(graph), model_passes()))
    session = GpuSession(model, gpu, replace(options, max_error=error_limit(options.precision, [gpu])), store)

    def run(folder: Path, ends: float, most_trials: float) -> Outcome:
        devices = find_devices(
            rpc, read_platform(platform).machine if platform and rpc else "", gpu_worker.MODULE
        )
        with closing(Farm(devices, lambda link: link.call("greet", target=session.target))) as farm:
            return session.run(farm, folder, ends, most_trials)

    return session.layers_of, run


def _farm(tunable: TunableModel, rpc: Rpc | None) -> Farm:
    isa, cores = tunable.spec.isa, tunable.cores
    c_compiler(isa.machine)  # fail before the long part
    devices = find_devices(rpc, isa.machine, worker.MODULE)
    return Farm(devices, lambda link: link.call("greet", instruction_set=isa.name, cores=cores))
