"""What ONNX Runtime's session options and providers mean here. Whatever cannot be honoured is warned of."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.names import canonical_name
from slicewright.targets.resolve import provider_processor, resolve_targets

CPU = "CPUExecutionProvider"
Providers = dict[str, dict[str, str]]  # each with its options

_ON_OUR_GPU_KERNELS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_RUNS_NO_LAYER = "AzureExecutionProvider"  # `get_available_providers()` lists it
# Those that ask for something besides the outputs. The others only tune ONNX Runtime's own workings.
_NOT_HONOURED = {
    "enable_profiling": "`slicewright benchmark` times each layer",
    "optimized_model_filepath": "`slicewright compile` writes a bundle",
}


def thread_limit(sess_options: Any) -> int | None:
    for name, instead in _NOT_HONOURED.items():
        if getattr(sess_options, name, None):
            warn_ignored(f"sess_options.{name}", instead)
    if hasattr(sess_options, "has_providers") and sess_options.has_providers():
        warn_ignored("the providers that were added to sess_options", "name them in `providers`")
    return max(getattr(sess_options, "intra_op_num_threads", 0), 0) or None


def read_providers(providers: Sequence[Any] | None, provider_options: Sequence[Any] | None) -> Providers:
    """Each is a name, or a name and its options. `provider_options` can give the options in place of that."""
    given = [providers] if isinstance(providers, str) else list(providers or ())
    if provider_options:
        if len(provider_options) != len(given):
            raise SlicewrightError("`provider_options` needs one dict for each of the `providers`.")
        given = list(zip(given, provider_options, strict=True))
    read: Providers = {}
    for entry in given:
        match entry:
            case str(name):
                read.setdefault(name, {})
            case (str(name), options) if isinstance(options, Mapping):
                read.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case _:
                raise SlicewrightError(
                    f"A provider is a name, or a name and a dict of options, not {entry!r}."
                )
    return {name: options for name, options in read.items() if name not in (CPU, _RUNS_NO_LAYER)}


def choose_targets(providers: Providers) -> tuple[dict[str, dict[str, str]], Providers]:
    """The targets to compile for, with their options, and those of `providers` that they stand for."""
    targets: dict[str, dict[str, str]] = {"cpu": {}}
    used: Providers = {}
    for name, options in providers.items():
        ours = name in _ON_OUR_GPU_KERNELS
        try:
            if ours:
                (processor,) = resolve_targets([f"gpu@{options.get('device_id', 0)}"])
            else:
                processor = provider_processor(canonical_name(f"ort:{name}").removeprefix("ort:"), options)
        except SlicewrightError as error:
            warn_ignored(name, str(error).rstrip("."))
            continue
        if not processor.present:
            warn_ignored(name, processor.description)
            continue
        if ours and (others := [key for key in options if key != "device_id"]):
            warn_ignored(f"{name}'s {', '.join(others)}", "the GPU runs Slicewright's own kernels")
        targets[processor.name], used[name] = {} if ours else options, options
    return targets, used


def warn_ignored(what: str, why: str) -> None:
    """Names the line that made the session."""
    warnings.warn(f"Slicewright ignores {what}: {why}.", stacklevel=4)
