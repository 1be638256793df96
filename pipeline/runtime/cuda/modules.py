"""Loads a library's kernels on a GPU from the most finished form that it accepts."""

from collections.abc import Callable, Sequence

from slicewright.pipeline.bundle.device_library import DeviceLibrary
from slicewright.pipeline.runtime.cuda.compiler import CompilerError, capability, compile_kernels
from slicewright.pipeline.runtime.cuda.driver import Device, DriverError, Status
from slicewright.pipeline.runtime.device_program import DeviceError


class Modules:
    """Tries machine code, then PTX, then source. The driver caches what it makes of PTX, and we of source.

    The device's context must be current.
    """

    def __init__(self, device: Device, library: DeviceLibrary) -> None:
        self._device, self._symbols = device, list(library.sources)
        self.functions: dict[str, int] = {}
        self._refusal = ""
        if not self._symbols:
            return
        built = library.architectures
        older = sorted((a for a in built if capability(a) <= device.capability), key=capability, reverse=True)
        # Machine code runs on later minor versions of its own major one. PTX runs on anything later.
        forms = [(a, "cubin") for a in older if capability(a) // 10 == device.capability // 10]
        for architecture, form in (*forms, *((a, "ptx") for a in older)):
            if self._load(library.images(architecture, form)):
                return
        own = f"sm_{device.capability}"
        try:
            compiled = compile_kernels(library.preamble, list(library.sources.values()), own)
        except CompilerError as error:
            raise DeviceError(self._no_code(library, own, error)) from error
        if not self._load([module.cubin for module in compiled]):
            raise DeviceError(
                f"The NVIDIA driver refuses code compiled for GPU {device.index} ({self._refusal}). "
                "Update the driver to the CUDA compiler's version."
            )

    def _load(self, images: Sequence[bytes]) -> bool:
        unload: list[Callable[[], object]] = []
        try:
            for image in images:
                module = self._device.get("cuModuleLoadData", image)  # bytes end in the zero that PTX needs
                unload.append(self._device.release_with(self, "cuModuleUnload", module))
                # A symbol ends in the hash of its code, so only its own module mentions it.
                for symbol in (symbol for symbol in self._symbols if symbol.encode() in image):
                    self.functions[symbol] = self._device.get("cuModuleGetFunction", module, symbol.encode())
        except DriverError as error:
            for release in unload:
                release()
            if error.status == Status.OUT_OF_MEMORY:
                raise
            self._refusal = str(error)
            return False
        return True

    def _no_code(self, library: DeviceLibrary, own: str, error: CompilerError) -> str:
        built = ", ".join(library.architectures)
        if self._refusal:
            cause = f"The NVIDIA driver, which may be too old, refuses the code for {built} ({self._refusal})"
        elif built:
            cause = f"GPU {self._device.index} is {own}, but the bundle's code is for {built}"
        else:
            cause = "The bundle holds its CUDA kernels as source"
        return (
            f"{cause}, and the source cannot be compiled here: {error}. Install NVRTC (pip install "
            "nvidia-cuda-nvrtc-cu12, or nvidia-cuda-nvrtc from driver 580 and sm_75 on), or compile where "
            f'nvcc is, with arch = "{own}" in a --platform file.'
        )
