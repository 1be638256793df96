"""The JSON that a kernel's library holds about itself. A stored format: add fields only with defaults."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from slicewright.schedules.winograd.layer import Argument, KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.targets.errors import SlicewrightError

VERSION = 1
_START = b'{"format":"slicewright-kernel",'


class Description(BaseModel):
    format: Literal["slicewright-kernel"] = "slicewright-kernel"
    version: int = VERSION
    target: Literal["cpu", "gpu", "opencl"]
    architecture: str  # an instruction set, or "sm_90"
    layer: KernelLayer
    arguments: list[Argument]
    t: int
    q: int
    mapping: str
    parameters: dict[str, int]


def describe(layer: KernelLayer, option: Option, target: str, architecture: str) -> Description:
    chosen = {name: getattr(option, name) for name in ("t", "q", "mapping", "parameters")}
    return Description.model_validate(
        {"target": target, "architecture": architecture, "layer": layer, "arguments": layer.arguments}
        | chosen
    )


def description_source(description: Description) -> str:
    """C source of `slicewright_kernel_description`. The text holds only numbers and our own words."""
    text = json.dumps(description.model_dump_json())
    return f"const char *slicewright_kernel_description(void) {{ return {text}; }}\n"


def read_description(library: bytes, path: Path) -> Description:
    """Read from the file's bytes, so that nothing is loaded before it is known to suit this machine."""
    start = library.find(_START)
    if start < 0:
        raise SlicewrightError(f"{path} is not a kernel that `slicewright kernel -o` wrote.")
    try:
        fields = json.loads(library[start : library.index(0, start)])
        if fields["version"] > VERSION:
            raise SlicewrightError(
                f"{path} is a kernel of format version {fields['version']}, newer than version {VERSION}, "
                "which this Slicewright reads. Upgrade Slicewright, or export the kernel again."
            )
        return Description.model_validate(fields)
    except (ValueError, KeyError) as error:
        raise SlicewrightError(f"{path} is damaged. Export the kernel again.") from error
