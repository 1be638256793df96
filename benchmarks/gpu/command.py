"""The command line of `scripts/check_gpu.py`. Other packages are imported late: a kit may bring them."""

import argparse
import json
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from gpu.cases import DEFAULT_CASES, Case
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import write_file

ARCHIVE = "bundles.tar.xz"
LIBRARIES = "lib"
_RESERVE = 0.8  # the share of --minutes after which only results are checked


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Check every CUDA kernel and a plan split over cpu,gpu, and time each layer and "
        "network beside PyTorch with cuDNN. With neither --pack nor --kit, it compiles here first."
    )
    parser.add_argument(
        "networks",
        nargs="*",
        help=f"each NAME[:BATCH][:PRECISION][:open]. Default: {' '.join(DEFAULT_CASES)}",
    )
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--pack", type=Path, metavar="KIT", help="compile into this folder, for another machine"
    )
    place.add_argument("--kit", type=Path, help="use what --pack made, with no compiler and no network")
    parser.add_argument("--arch", default="sm_90", help="with --pack: the GPU (default: sm_90)")
    parser.add_argument("--isa", default="avx2", help="with --pack: its host's CPU (default: avx2)")
    parser.add_argument(
        "--python", metavar="3.X", help="with --pack: add the runtime's libraries for this Python"
    )
    parser.add_argument(
        "--size", type=int, default=224, help="the images' side when compiling (default: 224)"
    )
    parser.add_argument("--batch", type=int, default=1, help="the batch when compiling (default: 1)")
    parser.add_argument("--no-timing", action="store_true", help="only check the results")
    parser.add_argument(
        "--minutes", type=float, default=10, help="stop timing in time to end by then (default: 10)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    options = parser.parse_args(arguments)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return _run(options, Path(scratch))
    except (SlicewrightError, OSError, tarfile.TarError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _unpack(path: Path, folder: Path, wanted: list[str]) -> list[str]:
    """Extracts the `wanted` networks, or all, and returns the names of all."""
    packed = set()
    with tarfile.open(path) as archive:
        for member in archive:
            packed.add(name := member.name.partition("/")[0])
            if name in wanted or not wanted:
                archive.extract(member, folder, filter="data")
    return sorted(packed)


def _run(options: argparse.Namespace, scratch: Path) -> int:
    names, timed_until = options.networks or DEFAULT_CASES, time.monotonic() + 60 * _RESERVE * options.minutes
    if options.pack:
        from gpu.pack import pack

        size = pack(options.pack, scratch, names, options)
        print(f"{options.pack} holds {size / 2**20:.1f} MiB. Give it to --kit on the GPU's machine.")
        return 0
    if options.kit:
        sys.path.insert(0, str(options.kit / LIBRARIES))
    from gpu.check import check_network, require_gpu
    from gpu.report import print_network

    print(f"GPU: {require_gpu().description}. Times are measured medians, in microseconds.")
    if options.kit:
        packed = _unpack(options.kit / ARCHIVE, scratch, options.networks)
        names = options.networks or packed
        if unknown := set(names).difference(packed):
            raise SlicewrightError(
                f"{options.kit} lacks {', '.join(sorted(unknown))}. It has {', '.join(packed)}."
            )
    else:
        from gpu.pack import build_all

        build_all(scratch, names, options)
    results = {}
    for name in names:
        timing = not options.no_timing and time.monotonic() < timed_until
        results[name] = check_network(scratch / name, Case.parse(name).precision, timing)
        print_network(name, results[name])
        if options.json:
            write_file(options.json, json.dumps(results, indent=1))
    failed = [name for name, result in results.items() if not result["passed"]]
    print(f"\nFAILED: {', '.join(failed)}" if failed else "\nEvery check passed.")
    return int(bool(failed))
