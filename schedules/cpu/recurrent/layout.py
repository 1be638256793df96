"""How a recurrent layer's weights and states lie, and how its steps are shared out."""

from dataclasses import dataclass

import numpy as np

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.loops import Index
from slicewright.schedules.cpu_only import GATES, Recurrent
from slicewright.schedules.sizes import least, typical
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import FMA

_SUMS = 4  # vectors in a panel: as many as keep one row's multiply-adds from waiting for each other
_WORTH_A_THREAD = 1 << 15  # weights; with fewer, meeting after each step costs more than sharing saves
# The state is kept for even and for odd steps, because a step reads all of it while it writes the next.
_STATES = {"h": 0, "c": 2, "update": 2, "reset": 3}


@dataclass(frozen=True)
class RecurrentLayout:
    """A panel holds every gate of a few hidden values, so a cell is finished as soon as it is summed."""

    workload: Recurrent
    steps: int
    batch: int
    hidden: int
    spec: CpuSpec

    @property
    def ways(self) -> int:
        return len(self.workload.backwards)

    @property
    def gates(self) -> int:
        return GATES[self.workload.cell]

    @property
    def vectors(self) -> int:
        """Of one gate in a panel."""
        return min(_SUMS // self.gates, -(-self.hidden // self.spec.isa.lanes))

    @property
    def width(self) -> int:
        """A panel's hidden values."""
        return self.vectors * self.spec.isa.lanes

    @property
    def panels(self) -> int:
        return -(-self.hidden // self.width)

    @property
    def padded(self) -> int:
        return self.panels * self.width

    @property
    def columns(self) -> int:
        """Of the input's projection."""
        return self.ways * self.gates * self.padded

    @property
    def rows(self) -> int:
        """Sequences in a register tile."""
        return min(costs.most_rows(FMA, self.gates * self.vectors, self.spec), 6)

    @property
    def hidden_parts(self) -> int:
        """Threads that share each step. Each then keeps its part of the weights in its own cache."""
        work = self.gates * self.hidden**2 * -(-typical(self.batch) // 4)
        parts = min(self.spec.threads // self.ways, self.panels, work // _WORTH_A_THREAD)
        return 1 if self.workload.resets_first else max(parts, 1)

    @property
    def batch_parts(self) -> int:
        return least(-(-self.batch // self.rows), max(self.spec.threads // self.ways // self.hidden_parts, 1))

    @property
    def steps_a_task(self) -> int:
        slots = self.gates * self.hidden**2 * max(typical(self.batch), 4) / self.spec.isa.lanes
        return 1 if self.hidden_parts > 1 else max(int(costs.LONGEST_TASK / slots), 1)

    @property
    def temporary(self) -> int:
        return 4 * (max(_STATES.values()) + 1) * self.ways * self.batch * self.padded

    def state(self, name: str, way: Index, row: Index, odd: Index = 0) -> Index:
        """Where a sequence's state lies in the temporary."""
        number = _STATES[name] + (odd if name == "h" else 0)
        return ((number * self.ways + way) * self.batch + row) * self.padded

    def in_panels(self, weights: np.ndarray) -> np.ndarray:
        """ONNX's (direction, gate and hidden value, input) as (direction, panel, input, gate, value)."""
        gates = weights.reshape(self.ways, self.gates, self.hidden, -1)
        padded = np.pad(gates, [(0, 0), (0, 0), (0, self.padded - self.hidden), (0, 0)])
        return padded.reshape(self.ways, self.gates, self.panels, self.width, -1).transpose(0, 2, 4, 1, 3)

    def input_filters(self, weights: np.ndarray) -> np.ndarray:
        """As those of a pointwise convolution."""
        return self.in_panels(weights).transpose(0, 1, 3, 4, 2).reshape(self.columns, -1, 1, 1)

    def input_bias(self, bias: np.ndarray) -> np.ndarray:
        """The sum of ONNX's two biases, but for the part that `constants` holds."""
        given, recurrent = np.split(bias.copy(), 2, axis=1)
        if self.workload.cell == "GRU":
            recurrent[:, 2 * self.hidden :] = 0
        return self.in_panels(given + recurrent).ravel()

    def constants(self, given: np.ndarray) -> np.ndarray:
        """(direction, 3, value), of an LSTM's peepholes or a GRU's bias."""
        values = given.reshape(self.ways, -1, self.hidden)
        values = values[:, -1:] if self.workload.cell == "GRU" else values
        return np.pad(values, [(0, 0), (0, 3 - values.shape[1]), (0, self.padded - self.hidden)])
