"""From target names, and perhaps a platform file, to processors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from slicewright.targets import devices
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec, host_instruction_set, host_spec, runs_here
from slicewright.targets.cpu_quota import thread_count
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.installation import NO_ONNX_RUNTIME, has_onnx_runtime
from slicewright.targets.names import format_cores, split_targets
from slicewright.targets.platform_file import Entry, Platform, numbered_cores, read_platform
from slicewright.targets.processor import Processor
from slicewright.targets.providers import built_in_providers, find_provider, installed_plugins

_REMOTE = "it is another machine's, behind TVM's RPC"
DEFAULT_ARCH = "sm_80"  # for a GPU that is neither present nor described


def resolve_targets(targets: str | Sequence[str], platform: Path | None = None) -> list[Processor]:
    """One processor for each distinct target, in the order given."""
    names = split_targets(targets)
    described = Platform() if platform is None else read_platform(Path(platform))
    return [_resolve(name, described) for name in names]


def fallback_processor(processors: Sequence[Processor], platform: Path | None = None) -> Processor:
    """`ort` for the layers that no target supports, kept to the cores that the targets use."""
    (ort,) = resolve_targets("ort", platform)
    cores = {core for processor in processors if processor.present for core in processor.cores}
    if any(processor.name == "cpu" and processor.present for processor in processors):
        cores = set(devices.allowed_cores())  # which is what `cpu` means once a bundle is loaded
    return replace(ort, fallback=True, cores=tuple(sorted(cores)) or ort.cores)


def for_integers(processors: Sequence[Processor], platform: Path | None = None) -> list[Processor]:
    """The same, with this machine's dot products wherever the platform file names no instruction set."""
    described = Platform() if platform is None else read_platform(Path(platform))
    return [
        replace(one, cpu=replace(one.cpu, isa=host_instruction_set(integers=True)))
        if one.cpu and not _cpu_entry(one.name, one.cores, described).isa
        else one
        for one in processors
    ]


def discover_processors(platform: Path | None = None) -> list[Processor]:
    """Every processor of this machine, and those that the platform file adds."""
    described = Platform() if platform is None else read_platform(Path(platform))
    names = ["cpu"]
    if not any(name.startswith("cpu") and entry.cores for name, entry in described.processors.items()):
        names += [f"cpu@{cluster}" for cluster in devices.core_clusters(devices.allowed_cores())]
    names += [f"gpu@{index}" for index in range(len(devices.cuda_devices()))]
    names += [f"opencl@{index}" for index in range(len(devices.opencl_devices() or ()))]
    # Azure's provider calls remote services and runs no layer of a model.
    providers = [name for name in built_in_providers() if name != "AzureExecutionProvider"]
    names += [f"ort:{provider}" for provider in reversed(providers)] or ["ort"]
    names += [f"ort:{provider}" for provider in installed_plugins()]
    return [_resolve(name, described) for name in split_targets([*names, *described.processors])]


def _resolve(name: str, platform: Platform) -> Processor:
    if name.startswith("cpu"):
        return _cpu(name, platform)
    if name.startswith("ort"):
        return _ort(name, platform) if name == "ort" else _provider(name, platform)
    entry = platform.processors.get(name, Entry())
    index = int(name.partition("@")[2] or 0)
    processor = _gpu(name, index, entry) if name.startswith("gpu") else _opencl(name, index)
    if platform.rpc:
        processor = replace(processor, present=False, description=_REMOTE)
    return replace(processor, declared=platform.declared(entry))


def _cpu(name: str, platform: Platform) -> Processor:
    allowed = devices.allowed_cores()
    cores = _cores(name, platform)
    entry = _cpu_entry(name, cores, platform)
    isa = INSTRUCTION_SETS[entry.isa] if entry.isa else None
    outside = set(cores).difference(allowed)
    if isa is None and platform.rpc:
        raise SlicewrightError(
            f"The platform file describes no CPU with the cores of {name}. Add them there."
        )
    if isa is None and outside:
        raise SlicewrightError(
            f"{name} needs core {format_cores(outside)}, but this process may only use "
            f"{format_cores(allowed)}. Choose among those, or describe the other machine's CPU, "
            "with its `isa`, in a --platform file."
        )
    if isa is not None and (outside or platform.rpc or not runs_here(isa)):
        present, spec = False, CpuSpec(isa, len(cores))
        lacks = f"core {format_cores(outside)}" if runs_here(isa) else isa.name
        description = _REMOTE if platform.rpc else f"this machine has no {lacks}"
    else:
        present, spec, description = True, host_spec(cores, isa), devices.cpu_model()
    caches = {"l1": entry.l1_kib, "l2": entry.l2_kib, "l3": entry.l3_kib}
    l1, l2, l3 = (int(kib * 1024) if kib else getattr(spec, level) for level, kib in caches.items())
    if entry.l3_kib == 0:
        l3 = l2  # kernels take it for the last level
    threads = thread_count(len(cores)) if present else len(cores)
    spec = CpuSpec(spec.isa, threads, l1, l2, l3, replace(spec.rates, **entry.rates or {}))
    return Processor(
        name, "cpu", present, cores, spec, description=description, declared=platform.declared(entry)
    )


def _cores(name: str, platform: Platform) -> tuple[int, ...]:
    cores = numbered_cores(name) or platform.processors.get(name, Entry()).cores
    if cores:
        return cores
    allowed = devices.allowed_cores()
    if name == "cpu":
        # A file that gives instruction sets describes a whole machine, which need not be this one.
        parts = [other for other, entry in platform.processors.items() if entry.isa and other != "cpu"]
        return tuple(sorted({core for part in parts for core in _cores(part, platform)})) or allowed
    clusters = devices.core_clusters(allowed)
    if name.removeprefix("cpu@") not in clusters:
        found = f"its clusters are {', '.join(clusters)}" if clusters else "its cores are all alike"
        raise SlicewrightError(
            f"This machine has no {name}: {found}. Use cpu, name cores as in cpu@{allowed[0]}, "
            f"or give the `cores` of {name} in a --platform file."
        )
    return clusters[name.removeprefix("cpu@")]


def _cpu_entry(name: str, cores: tuple[int, ...], platform: Platform) -> Entry:
    """The table for these cores. Power holds only for the very same cores; the design also for a part."""
    overlapping = {}
    for other, entry in platform.processors.items():
        if other.startswith("cpu"):
            theirs = (
                entry.cores or numbered_cores(other) or (_cores(other, platform) if other == "cpu" else ())
            )
            if set(theirs) & set(cores):
                overlapping[theirs] = entry
    own = platform.processors.get(name) or overlapping.get(cores) or Entry()
    inherited = {}
    for key in ("isa", "l1_kib", "l2_kib", "l3_kib"):
        values = [getattr(entry, key) for entry in overlapping.values() if getattr(entry, key) is not None]
        if values and getattr(own, key) is None:
            inherited[key] = max(values, key=list(INSTRUCTION_SETS).index) if key == "isa" else min(values)
    rated = [theirs for theirs, entry in overlapping.items() if entry.rates]
    if rated and own.rates is None:
        inherited["rates"] = overlapping[max(rated, key=lambda theirs: len(set(theirs) & set(cores)))].rates
    return own.model_copy(update=inherited)


def _gpu(name: str, index: int, entry: Entry) -> Processor:
    found = devices.cuda_devices()
    if index >= len(found):
        reason = f"this machine has {len(found) or 'no'} CUDA device{'s' * (len(found) > 1)}"
        return Processor(
            name, "gpu", False, device=index, arch=entry.arch or DEFAULT_ARCH, description=reason
        )
    device = found[index]
    if entry.arch and entry.arch.rstrip("af") != device.arch:
        reason = f"this machine's GPU is {device.arch}, not {entry.arch}"
        return Processor(name, "gpu", False, device=index, arch=entry.arch, description=reason)
    return Processor(name, "gpu", device=index, arch=entry.arch or device.arch, description=device.name)


def _opencl(name: str, index: int) -> Processor:
    found = devices.opencl_devices()
    if found is None:
        reason = "pyopencl is missing: install slicewright[opencl]"
        return Processor(name, "opencl", False, device=index, description=reason)
    if index >= len(found):
        reason = f"this machine has {len(found) or 'no'} OpenCL device{'s' * (len(found) > 1)}"
        return Processor(name, "opencl", False, device=index, description=reason)
    import pyopencl

    device = found[index]
    cores = devices.allowed_cores() if device.type & pyopencl.device_type.CPU else ()
    description = device.name.strip() + ", which is this CPU and not a GPU" * bool(cores)
    return Processor(name, "opencl", cores=cores, device=index, description=description)


def provider_processor(
    provider: str, options: Mapping[str, str], plugin: str | None = None, cores: tuple[int, ...] | None = None
) -> Processor:
    """One that runs on the CPU has all the cores, unless `cores` says which."""
    found = find_provider(provider, options, plugin)
    return Processor(
        f"ort:{provider}",
        "ort",
        found.present,
        cores=cores or (devices.allowed_cores() if found.on_cpu else ()),
        provider=provider,
        description=found.description,
        options=tuple(options.items()),
        plugin=plugin,
    )


def _provider(name: str, platform: Platform) -> Processor:
    entry = platform.processors.get(name, Entry())
    processor = provider_processor(name.removeprefix("ort:"), entry.options or {}, entry.plugin, entry.cores)
    if processor.cores and not entry.watts and not entry.meter:  # the same cores draw the same power
        shared = _cpu_entry("ort", processor.cores, platform)
        entry = shared.model_copy(update={key: getattr(entry, key) for key in entry.model_fields_set})
    return replace(processor, declared=platform.declared(entry))


def _ort(name: str, platform: Platform) -> Processor:
    entry = platform.processors.get(name)
    allowed = devices.allowed_cores()
    wanted = (entry and entry.cores) or allowed
    cores = tuple(core for core in wanted if core in allowed) or allowed
    if entry is None:
        entry = _cpu_entry(name, cores, platform)  # the same cores draw the same power
        if entry.isa and not runs_here(INSTRUCTION_SETS[entry.isa]):
            entry = Entry()
    present = has_onnx_runtime()
    return Processor(
        name,
        "ort",
        present,
        cores=cores,
        provider="CPUExecutionProvider",
        description="ONNX Runtime on the CPU" if present else NO_ONNX_RUNTIME,
        declared=platform.declared(entry),
    )
