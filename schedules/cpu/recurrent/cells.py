"""What each recurrent cell makes of its gates' sums, for one vector of hidden values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from slicewright.schedules.cpu.generic.memory import bind
from slicewright.schedules.cpu.loops import Nest, Value
from slicewright.schedules.cpu_only import Recurrent
from slicewright.schedules.elementwise import apply
from slicewright.schedules.operators.functions import at_least, at_most

State = dict[str, Value]  # "h", and what else a cell keeps


@dataclass(frozen=True)
class Cell:
    nest: Nest
    workload: Recurrent
    way: int  # the direction whose activations apply
    given: Callable[[int], Value]  # a gate's share from the input, with its biases
    old: Callable[[str], Value]
    constant: Callable[[int], Value]  # an LSTM's peepholes, or the bias that a GRU's reset gate scales

    def _activate(self, function: int, x: Value, clipped: bool = True) -> Value:
        name, clip = partial(bind, self.nest), self.workload.clip
        if clipped and clip is not None:
            x = at_most(name(at_least(name(x), -clip)), clip)
        return name(apply(self.workload.activations[self.way][function], [x], name))

    def lstm(self, sums: Sequence[Value]) -> State:
        def gate(number: int, memory: Value) -> Value:
            x = sums[number] + self.given(number)
            peeps = "peepholes" in self.workload.operands
            return self._activate(0, x + memory * self.constant(number) if peeps else x)

        old = bind(self.nest, self.old("c"))
        enter = gate(0, old)
        keep = 1.0 - enter if self.workload.coupled else gate(2, old)
        memory = bind(self.nest, keep * old + enter * self._activate(1, sums[3] + self.given(3)))
        return {"c": memory, "h": gate(1, memory) * self._activate(2, memory, clipped=False)}

    def gru(self, sums: Sequence[Value]) -> State:
        update, reset = (self._activate(0, sums[gate] + self.given(gate)) for gate in (0, 1))
        return self._blend(update, reset * (sums[2] + self.constant(0)))

    def gru_gates(self, sums: Sequence[Value]) -> State:
        update, reset = (self._activate(0, sums[gate] + self.given(gate)) for gate in (0, 1))
        return {"update": update, "reset": reset * self.old("h")}

    def gru_candidate(self, sums: Sequence[Value]) -> State:
        return self._blend(bind(self.nest, self.old("update")), sums[0] + self.constant(0))

    def _blend(self, update: Value, recurrent: Value) -> State:
        return {"h": (1.0 - update) * self._activate(1, recurrent + self.given(2)) + update * self.old("h")}

    def rnn(self, sums: Sequence[Value]) -> State:
        return {"h": self._activate(0, sums[0] + self.given(0))}


@dataclass(frozen=True)
class Product:
    """A state times the weights of some gates. It needs all of that state, so products take turns."""

    state: str
    gates: range
    finish: Callable[[Cell, Sequence[Value]], State]


def products(workload: Recurrent) -> list[Product]:
    """Of one time step."""
    if workload.resets_first:
        return [Product("h", range(2), Cell.gru_gates), Product("reset", range(2, 3), Cell.gru_candidate)]
    gates, finish = {"LSTM": (4, Cell.lstm), "GRU": (3, Cell.gru), "RNN": (1, Cell.rnn)}[workload.cell]
    return [Product("h", range(gates), finish)]
