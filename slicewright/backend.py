"""Slicewright behind the standard `onnx.backend` interface. The names in `__all__` are public."""

from slicewright.targets.installation import naming_what_to_install

with naming_what_to_install():
    from slicewright.pipeline.onnx_backend import Backend

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
