"""`slicewright tune`: checks what is asked for, and tunes each set of input shapes in turn."""

import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from slicewright.pipeline.api import model_source
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.job import log, make_cases
from slicewright.pipeline.tuning import worker
from slicewright.pipeline.tuning.outcome import Outcome
from slicewright.pipeline.tuning.session import run_session
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.schedules.tuning.store import Store
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.platform_file import Rpc, read_platform
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import for_integers, resolve_targets
from slicewright.targets.toolchain import c_compiler
from slicewright.targets.workers.farm import Farm, find_devices


def tune(
    model: Path | None,
    targets: str,
    deadline: float | None,
    shape_sets: Sequence[Mapping[str, Sequence[int | tuple[int, int]]]] = (),
    platform: Path | None = None,
    records: Path | None = None,
    winograd: bool = True,
    most_trials: float = math.inf,
) -> Iterator[tuple[str, Outcome]]:
    """Until `deadline` on the monotonic clock. With none, it only writes the known winners to `records`."""
    rpc = read_platform(platform).rpc if platform else None
    processors = _cpus(resolve_targets(targets, platform), measured_here=deadline is not None and not rpc)
    cases, store = make_cases(shape_sets, []), Store(records, winograd, create=True)
    name, source = model_source(model)
    for number, case in enumerate(cases):
        title = " ".join([name, *(f"{tensor}={shape}" for tensor, shape in case.shapes.items())])
        log.info("Reading %s", title)
        graph = load_graph(source, case.shapes)
        tunable = TunableModel(
            graph.at(graph.sizes.typical),
            for_integers(processors, platform) if graph.quantised else processors,
            winograd,
        )
        outcome = None
        if not tunable.units_of:
            log.warning("%s has no layer to tune: no convolution, dense layer or attention.", title)
        elif deadline is not None:
            ends = time.monotonic() + (deadline - time.monotonic()) / (len(cases) - number)
            with (
                tempfile.TemporaryDirectory(prefix="slicewright-") as folder,
                closing(_farm(tunable, rpc)) as farm,
            ):
                outcome = run_session(tunable, store, farm, Path(folder), ends, most_trials)
        if records:
            log.info("Exported the winners of %d workloads to %s", store.export(tunable.units_of), records)
        store.warn()
        if outcome:
            yield title, outcome
            if outcome.interrupted:
                return


def _cpus(processors: Sequence[Processor], measured_here: bool) -> list[Processor]:
    cpus = [processor for processor in processors if processor.kind == "cpu"]
    others = ", ".join(processor.name for processor in processors if processor.kind != "cpu")
    if not cpus:
        raise SlicewrightError(
            f"Only CPU kernels are tuned, not those of {others}. Add cpu to the --targets."
        )
    if others:
        log.warning("Only CPU kernels are tuned, not those of %s.", others)
    for processor in cpus:
        if measured_here and not processor.present:
            raise SlicewrightError(
                f"{processor.name} cannot be measured here, as {processor.description}. Tune on the machine "
                "that it is for, or name that machine's RPC server in an [rpc] table of the platform file."
            )
    return cpus


def _farm(tunable: TunableModel, rpc: Rpc | None) -> Farm:
    isa, cores = tunable.spec.isa, tunable.cores
    c_compiler(isa.machine)  # fail before the long part
    devices = find_devices(rpc, isa.machine, worker.MODULE)
    return Farm(devices, lambda link: link.call("greet", instruction_set=isa.name, cores=cores))
