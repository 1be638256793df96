"""What to install, where an installation of the runtime alone lacks a package."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from slicewright.targets.errors import SlicewrightError

COMPILER_PACKAGES = ("tvm", "tvm_ffi", "xgboost", "onnx")  # as they are imported
EXTRAS = {"starlette": "serve", "uvicorn": "serve", "prometheus_client": "serve", "ray": "ray"}
NO_ONNX_RUNTIME = "ONNX Runtime is not installed (`pip install onnxruntime`, or a build of your own)"


class NotInstalled(SlicewrightError, ModuleNotFoundError):
    """A package that the full installation has is missing."""


def has_onnx_runtime() -> bool:
    """Without importing it."""
    return find_spec("onnxruntime") is not None


@contextmanager
def naming_what_to_install() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in COMPILER_PACKAGES:
            raise NotInstalled(
                f"This needs Slicewright's compiler, which is not installed: {package} is missing. "
                "Run `pip install .` in a clone of Slicewright.",
                name=error.name,
            ) from None
        if package in EXTRAS:
            raise NotInstalled(
                f"This needs {package}. Run `pip install '.[{EXTRAS[package]}]'` in a clone of Slicewright.",
                name=error.name,
            ) from None
        if package == "onnxruntime":
            raise NotInstalled(f"{NO_ONNX_RUNTIME}.", name=error.name) from None
        raise
