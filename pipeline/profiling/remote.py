"""Profiles a bundle on the machine that its platform file puts behind TVM's RPC server or tracker.

The bundle is sent there, and a worker that runs this module measures and plans it as `profile` would.
"""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from slicewright.pipeline.bundle.manifest import MANIFEST
from slicewright.pipeline.planning.plan import Plan, Request
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.profiling.reprofile import reprofile_variant
from slicewright.pipeline.profiling.save import update_bundle
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.npz import read_npz, write_npz
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.platform_file import read_platform
from slicewright.targets.workers.farm import Farm, find_devices
from slicewright.targets.workers.link import Link, WorkerDied, serve

_TIMEOUT_SECONDS = 1800.0  # enough for a slow board to measure every frequency


def profile_remotely(
    bundle: LoadedBundle,
    request: Request,
    platform: Path,
    samples: Sequence[Tensors],
    set_clocks: bool,
    progress: Callable[[str], None],
    watch_seconds: float | None = 0.0,
) -> list[tuple[Profile, Plan]]:
    """As `profile_bundle`. A variant is measured on one device, and several variants on as many at once."""
    described = read_platform(platform)
    given = {variant.index: arrays for variant, arrays in map(bundle.check_inputs, samples)}
    timeout = _TIMEOUT_SECONDS + 3 * (watch_seconds or 0.0) * len(bundle.processors)
    devices = find_devices(described.rpc, described.machine, __name__)
    progress(f"Sending the bundle to {devices.name}")
    with (
        tempfile.TemporaryDirectory() as name,
        closing(Farm(devices, lambda link: link.call("greet"))) as farm,
    ):
        copy = Path(name, "platform.toml")
        copy.write_bytes(platform.read_bytes())
        files = [copy, *(bundle.folder / file for file in (MANIFEST, *bundle.manifest.files))]
        futures: list[Future] = []
        for index in range(len(bundle.variants)):
            sample = [Path(name, f"inputs-{index}.npz")] if index in given else []
            for path in sample:
                write_npz(path, given[index])
            arguments = {"index": index, "request": request, "platform": copy.name, "set_clocks": set_clocks}
            job = partial(
                _ask,
                arguments | {"sample": sample[0].name if sample else None, "watch_seconds": watch_seconds},
            )
            futures.append(farm.submit(job, [*files, *sample], timeout))
        results = [farm.first([future]).result() for future in futures]
    update_bundle(bundle, results)
    return results


def _ask(arguments: dict[str, Any], link: Link) -> tuple[Profile, Plan]:
    try:
        profile, plan = link.call("measure", **arguments)
    except WorkerDied as death:
        raise SlicewrightError(f"The model crashed on {link.name} ({death.args[0].name}).") from None
    return Profile.parse(profile, link.name), Plan.parse(plan, link.name)


def greet() -> None:
    """Shows that the worker starts, before the bundle is sent."""


def measure(
    index: int,
    request: Request,
    platform: Path,
    sample: Path | None,
    set_clocks: bool,
    watch_seconds: float | None,
) -> tuple[Profile, Plan]:
    bundle, inputs = LoadedBundle(Path()), read_npz(sample) if sample else None
    checked = bundle.check_inputs(inputs)[1] if inputs else None
    return reprofile_variant(
        bundle, index, request, platform, checked, set_clocks, lambda _: None, watch_seconds
    )


if __name__ == "__main__":
    serve(greet, measure)
