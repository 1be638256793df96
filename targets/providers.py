"""ONNX Runtime's providers: those built into it, and plugins. `ort_providers.c` picks devices alike.

`python -m slicewright.targets.providers LIBRARY` prints a plugin's devices.
"""

import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import NamedTuple

from slicewright.targets.installation import NO_ONNX_RUNTIME, has_onnx_runtime

OPENVINO, QNN = "OpenVINOExecutionProvider", "QNNExecutionProvider"
PLUGIN_VARIABLE = "SLICEWRIGHT_ONNXRUNTIME_PLUGIN"
_PACKAGES = ("onnxruntime_ep_", "onnxruntime_qnn")  # how the names of plugins' packages start
_ONLY_FOR_CPUS = ("ACLExecutionProvider", "DnnlExecutionProvider", "XnnpackExecutionProvider")
_HARDWARE = ("CPU", "GPU", "NPU")  # the later is preferred


class PluginDevice(NamedTuple):
    provider: str
    hardware: str  # one of `_HARDWARE`
    name: str  # what `device_type` calls it, such as "GPU.1"


class Found(NamedTuple):
    present: bool
    on_cpu: bool  # it runs on the CPU's cores
    description: str  # or the reason why it is not present


def built_in_providers() -> list[str]:
    """Those that the program has registered with ONNX Runtime's Python module as plugins are left out."""
    if not has_onnx_runtime():
        return []
    import onnxruntime

    plugins = onnxruntime.get_ep_devices() if hasattr(onnxruntime, "get_ep_devices") else []
    registered = {device.ep_name for device in plugins if "library_path" in device.ep_metadata}
    return [name for name in onnxruntime.get_available_providers() if name not in registered]


@cache
def installed_plugins() -> dict[str, str]:
    """The library of each provider that a package has."""
    libraries = {}
    for found in pkgutil.iter_modules():
        if found.name.startswith(_PACKAGES):
            try:
                package = import_module(found.name)
                libraries[package.get_ep_name()] = str(package.get_library_path())
            except (ImportError, AttributeError, OSError):
                continue  # a placeholder, or a package that lacks its library
    return libraries


def find_provider(provider: str, options: Mapping[str, str], plugin: str | None) -> Found:
    """`plugin` is the library that a platform file names."""
    wanted = options.get("device_type", "CPU" if provider == OPENVINO else "")
    on_cpu = provider in _ONLY_FOR_CPUS or "CPU" in wanted or wanted == "AUTO"
    if provider == QNN:  # on Linux, its NPU is listed as a CPU
        on_cpu = (
            "cpu" in options.get("backend_type", options.get("backend_path", "").rpartition("/")[2]).lower()
        )
    if not has_onnx_runtime():
        return Found(False, on_cpu, NO_ONNX_RUNTIME)
    if provider in built_in_providers():
        return Found(True, on_cpu, f"ONNX Runtime on the {wanted}" if wanted else "ONNX Runtime")
    library = os.environ.get(PLUGIN_VARIABLE) or plugin or installed_plugins().get(provider)
    if library is None:
        return Found(False, on_cpu, f"the installed ONNX Runtime lacks {provider}, and no plugin has it")
    devices, failure = _plugin_devices(library)
    own = [device for device in devices if device.provider == provider]
    if not (fitting := [device for device in own if wanted in ("", device.hardware, device.name)]):
        listed = ", ".join(device.name for device in own)
        lacks = f"finds no {wanted}, only {listed}" if own else f"has no device for {provider}"
        return Found(False, on_cpu, f"the plugin {library} {failure or lacks}")
    device = max(fitting, key=lambda device: _HARDWARE.index(device.hardware))
    on_cpu = on_cpu if provider == QNN else device.hardware == "CPU"
    return Found(
        True, on_cpu, f"a plugin of ONNX Runtime, on the {'CPU' if on_cpu else wanted or 'accelerator'}"
    )


@cache
def _plugin_devices(library: str) -> tuple[list[PluginDevice], str]:
    """Asked of another process. A plugin serves one copy of ONNX Runtime: here, the C library."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", __name__, library]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        return [], f"does not load ({cause or f'status {done.returncode}'})"
    return [PluginDevice(*device) for device in json.loads(done.stdout.splitlines()[-1])], ""


def _print_devices(library: str) -> None:
    import onnxruntime

    onnxruntime.register_execution_provider_library("plugin", library)
    devices = [(each, each.device.type.name) for each in onnxruntime.get_ep_devices()]
    print(
        json.dumps([(each.ep_name, kind, each.ep_metadata.get("ov_device", kind)) for each, kind in devices])
    )


if __name__ == "__main__":
    _print_devices(sys.argv[1])
