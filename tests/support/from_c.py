"""Runs a bundle from C, with the header and the library that it carries."""

import os
import subprocess
from pathlib import Path

import numpy as np

from slicewright.pipeline.bundle.manifest import read_manifest
from slicewright.pipeline.runtime.hooks import find_library


def c_environment():
    return os.environ | {"SLICEWRIGHT_ONNXRUNTIME": str(find_library("ort"))}


def run_from_c(bundle, inputs, folder, compiler="cc", runner=(), runtime=None):
    """The outputs by name. `runtime` is the bundle whose header and library are used."""
    runtime, source = runtime or bundle, Path(__file__).with_name("run_bundle.c")
    flags = ["-I", runtime, "-L", runtime, "-lslicewright", f"-Wl,-rpath,{runtime}"]
    subprocess.run([compiler, source, *flags, "-o", folder / "run_bundle"], check=True)
    return run_program([*runner, folder / "run_bundle"], bundle, inputs, folder)


def run_program(command, bundle, inputs, folder):
    (variant,) = read_manifest(bundle).variants
    for number, name in enumerate(variant.inputs):
        inputs[name].tofile(folder / f"input{number}")
    done = subprocess.run([*command, bundle], cwd=folder, env=c_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done
    types = [variant.types[name] for name in variant.outputs]
    arrays = (np.fromfile(folder / f"output{i}", x.dtype).reshape(x.shape) for i, x in enumerate(types))
    return dict(zip(variant.outputs, arrays, strict=True))
