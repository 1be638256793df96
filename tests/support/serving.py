"""Servers on loopback, and Triton's client for them."""

import re
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import tritonclient.http as triton
from support.engine import PATIENCE
from tritonclient.utils import np_to_triton_dtype


def connect(port):
    return triton.InferenceServerClient(
        f"127.0.0.1:{port}", connection_timeout=PATIENCE, network_timeout=PATIENCE
    )


def infer(client, model, inputs, binary=True, **options):
    tensors = [
        triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)) for name, x in inputs.items()
    ]
    for tensor, array in zip(tensors, inputs.values(), strict=True):
        tensor.set_data_from_numpy(np.asarray(array), binary_data=binary)
    result = client.infer(model, tensors, **options)
    return {output["name"]: result.as_numpy(output["name"]) for output in result.get_response()["outputs"]}


@contextmanager
def serve_command(log, *arguments):
    """The process of `slicewright serve` and its port, once it serves. Its messages go to the file `log`."""
    command = [sys.executable, "-m", "slicewright", "serve", *map(str, arguments)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            while not (found := re.search(r"Serving .* at http://127\.0\.0\.1:(\d+)\n", log.read_text())):
                try:
                    raise AssertionError(f"It ended with {process.wait(0.05)}: {log.read_text()}")
                except subprocess.TimeoutExpired:
                    continue
            yield process, int(found[1])
        finally:
            process.kill()
