"""Target names as users type them, and their one canonical spelling."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.installation import has_onnx_runtime, naming_what_to_install
from slicewright.targets.providers import installed_plugins

CLUSTERS = ("big", "medium", "little")
MAX_CORES = 4096
_FORMS = "cpu, cpu@0, cpu@4-7, cpu@big, cpu@little, gpu, gpu@1, opencl, opencl@1, ort or ort:PROVIDER"
_CORE_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")


def split_targets(targets: str | Sequence[str]) -> list[str]:
    """Canonical names in the order given, each once. `cpu@0,2` is one processor, as it is for taskset."""
    text = targets if isinstance(targets, str) else ",".join(targets)
    words: list[str] = []
    for word in filter(None, (part.strip() for part in text.split(","))):
        if words and words[-1].lower().startswith("cpu") and "@" in words[-1] and _CORE_RANGE.fullmatch(word):
            words[-1] += f"+{word}"
        else:
            words.append(word)
    if not words:
        raise SlicewrightError(f"No target was given. Name one or more of {_FORMS}.")
    return list(dict.fromkeys(canonical_name(word) for word in words))


def canonical_name(target: str) -> str:
    match = re.fullmatch(r"\s*([a-z]+)\s*(?:([@:])\s*(\S.*?))?\s*", target, re.IGNORECASE)
    kind, mark, detail = (match[1].lower(), match[2], match[3]) if match else ("", None, "")
    if kind in ("cpu", "gpu", "opencl", "ort") and mark is None:
        return kind
    if kind == "cpu" and mark == "@":
        if detail.lower() in CLUSTERS:
            return f"cpu@{detail.lower()}"
        if detail[0].isdigit():
            return f"cpu@{format_cores(parse_cores(detail), '+')}"
    if kind in ("gpu", "opencl") and mark == "@" and re.fullmatch("[0-9]{1,4}", detail):
        return f"{kind}@{int(detail)}" if int(detail) else kind
    if kind == "ort" and mark == ":":
        provider = _provider(detail)
        return "ort" if provider == "CPUExecutionProvider" else f"ort:{provider}"
    raise SlicewrightError(f"Unknown target {target.strip()!r}. Use {_FORMS}, with commas between several.")


def parse_cores(text: str) -> tuple[int, ...]:
    cores: set[int] = set()
    for part in re.split("[,+]", text):
        match = _CORE_RANGE.fullmatch(part.strip())
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < MAX_CORES:
            raise SlicewrightError(
                f"{text!r} is not a list of cores. Write 0, 4-7 or 0-1,4, with numbers below {MAX_CORES}."
            )
        cores.update(range(first, last + 1))
    return tuple(sorted(cores))


def format_cores(cores: Iterable[int], separator: str = ",") -> str:
    parts = []
    for _, pairs in groupby(enumerate(sorted(cores)), key=lambda pair: pair[1] - pair[0]):
        run = [core for _, core in pairs]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return separator.join(parts)


def _provider(text: str) -> str:
    """`cuda` and `CUDAExecutionProvider` are the same provider."""
    is_whole_name = re.fullmatch("[A-Za-z0-9]+ExecutionProvider", text)  # as a bundle or a plugin has it
    if is_whole_name and not has_onnx_runtime():
        return text
    with naming_what_to_install():
        import onnxruntime

    known = [*onnxruntime.get_all_providers(), *onnxruntime.get_available_providers(), *installed_plugins()]
    by_short_name = {name.lower().removesuffix("executionprovider"): name for name in known}
    try:
        return by_short_name[text.lower().removesuffix("executionprovider")]
    except KeyError:
        if is_whole_name:
            return text
        choices = ", ".join(sorted(by_short_name))
        raise SlicewrightError(f"ONNX Runtime has no provider {text!r}. It knows: {choices}.") from None
