"""A stack of LSTM layers."""

import numpy as np
import onnx

from slicewright.pipeline.frontend.zoo.builder import Tensor

from .builder import AnyInputBuilder

_HIDDEN = 256


class _Builder(AnyInputBuilder):
    def swap(self, x: str) -> str:
        return self._node("Transpose", [x], perm=[1, 0, 2])

    def layer(self, x: str) -> str:
        weights = (self._filters((4 * _HIDDEN, _HIDDEN), 0.25)[None] for _ in range(2))
        bias = self._random.uniform(-0.1, 0.1, (1, 8 * _HIDDEN)).astype(np.float32)
        operands = [self._constant("weight", values) for values in (*weights, bias)]
        steps = self._node("LSTM", [x, *operands], hidden_size=_HIDDEN)
        return self._node("Squeeze", [steps, self._constant("axes", np.array([1], np.int64))])


def lstm(batch: int = 1, size: int = 100, seed: int = 0) -> onnx.ModelProto:
    """Two layers of 256 over `size` steps, with the batch first."""
    net = _Builder("lstm", (batch, size, _HIDDEN), seed)
    return net.finish(Tensor(net.swap(net.layer(net.layer(net.swap(net.input.name)))), net.input.shape))
