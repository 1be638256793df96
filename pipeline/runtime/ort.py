"""ONNX Runtime as a processor. Any run of units is a session, cut from the bundle's graph on first use."""

import mmap
import threading
import time
from collections import OrderedDict
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from slicewright.pipeline.bundle.ort_record import OrtRecord
from slicewright.pipeline.runtime.affinity import on_cores
from slicewright.pipeline.runtime.backend import Memory, StopFlag
from slicewright.pipeline.runtime.inputs import InputError
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

CPU_PROVIDER = "CPUExecutionProvider"
_MOST_SESSIONS = 256  # each holds threads and its own copy of its weights
_FATAL_ONLY = 4  # failures arrive as exceptions, so the log would only repeat them


class OrtError(SlicewrightError):
    """ONNX Runtime cannot run some units on the provider that was asked for."""


class OrtMemory:
    """Holds arrays, and the lists that stand for sequences, by reference."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def write(self, name: str, array: np.ndarray) -> None:
        self.values[name] = np.require(array, None, ("C", "A")) if isinstance(array, np.ndarray) else array

    def read(self, name: str) -> np.ndarray:
        value = self.values[name]
        return value.copy() if isinstance(value, np.ndarray) else value

    def reset(self) -> None:
        self.values.clear()


class _Session:
    def __init__(self, session: onnxruntime.InferenceSession, graph: onnx.GraphProto, label: str) -> None:
        self._session = session
        self._inputs = [value.name for value in graph.input]
        self._outputs = [value.name for value in graph.output]
        self._label = label
        self._on_cpu = session.get_providers() == [CPU_PROVIDER]

    def run(self, values: dict[str, Any]) -> None:
        try:
            results = self._session.run(self._outputs, {name: values[name] for name in self._inputs})
        except Exception as error:  # ONNX Runtime's exceptions share no base of their own
            raise self._explain(error) from error
        values.update(zip(self._outputs, results, strict=True))

    def _explain(self, error: Exception) -> Exception:
        message = f"ONNX Runtime failed in {self._label}: {error}"
        if "out of data bounds" in str(error) or "out of range" in str(error).lower():
            return IndexError(message)
        # Shapes and types were checked before, so on the CPU only the inputs' values can be at fault.
        return InputError(message) if self._on_cpu else OrtError(message)


class OrtProgram:
    def __init__(self, folder: Path, record: OrtRecord) -> None:
        self.record, self._folder = record, folder.absolute()
        self._model = onnx.load_model_from_string((folder / record.graph).read_bytes())
        graph = self._model.graph
        self._types = {value.name: value for value in (*graph.input, *graph.output)}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._first_node = [0, *accumulate(unit.nodes for unit in record.units)]
        self._weights = None
        if record.weights:
            with (folder / record.weights).open("rb") as file:
                self._weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._sessions: OrderedDict[tuple[Any, ...], _Session] = OrderedDict()
        self._supported: dict[tuple[str | None, int], bool] = {}
        self._lock = threading.Lock()

    def supports(self, unit: int) -> bool:
        return self.record.supported[unit]

    def supports_on(self, processor: Processor, unit: int) -> bool:
        """Whether the provider is there and takes every node of the unit, handing none back to the CPU."""
        key = (processor.provider, unit)
        if key not in self._supported:
            self._supported[key] = self.supports(unit) and self.refusal(processor, unit) is None
        return self._supported[key]

    def refusal(self, processor: Processor, unit: int) -> str | None:
        """Why the provider cannot run the unit, if it cannot."""
        try:
            if len(self.record.units) <= _MOST_SESSIONS:
                self.session(processor, unit, unit + 1)
            else:  # too many to keep, so none is worth its threads
                self._open(replace(processor, cores=()), unit, unit + 1)
        except OrtError as error:
            return str(error)
        return None

    def new_memory(self, processor: Processor) -> OrtMemory:
        return OrtMemory()

    def new_executor(self, processor: Processor) -> "OrtExecutor":
        return OrtExecutor(self, processor)

    def session(self, processor: Processor, start: int, end: int) -> _Session:
        key = (processor.provider, processor.cores, start, end)
        with self._lock:
            if key in self._sessions:
                self._sessions.move_to_end(key)
                return self._sessions[key]
        session = self._open(processor, start, end)
        with self._lock:
            self._sessions[key] = session
            if len(self._sessions) > _MOST_SESSIONS:
                self._sessions.popitem(last=False)
        return session

    def close_sessions(self, processor: Processor) -> None:
        with self._lock:
            for key in [key for key in self._sessions if key[:2] == (processor.provider, processor.cores)]:
                del self._sessions[key]

    def _open(self, processor: Processor, start: int, end: int) -> _Session:
        provider = processor.provider or CPU_PROVIDER
        if provider not in onnxruntime.get_available_providers():
            raise OrtError(f"This ONNX Runtime has no {provider}. Install a build that has it.")
        model = self._cut(start, end)
        label = f"the nodes from {model.graph.node[0].name!r} to {model.graph.node[-1].name!r}"
        options = self._options(processor, provider)
        try:
            with on_cores(set(processor.cores)):  # the session's threads inherit these cores
                session = onnxruntime.InferenceSession(
                    model.SerializeToString(), options, providers=[provider], enable_fallback=False
                )
        except Exception as error:
            raise OrtError(f"ONNX Runtime's {provider} cannot run {label}: {error}") from error
        if provider not in session.get_providers():
            raise OrtError(f"ONNX Runtime's {provider} did not start. Check its driver and libraries.")
        return _Session(session, model.graph, label)

    def _options(self, processor: Processor, provider: str) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = max(len(processor.cores), 1)
        options.add_session_config_entry("session.force_spinning_stop", "1")  # spin only during a run
        # A new session's threads spin all the same, by default for tens of milliseconds.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
        if provider != CPU_PROVIDER:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if max(self.record.weight_bytes, default=0) >= 2**31:  # so large a tensor is taken only from a file
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(self._folder))
        elif self._weights is not None:
            options.add_external_initializers_from_files_in_memory(
                [self.record.weights], [self._weights], [len(self._weights)]
            )
        return options

    def _cut(self, start: int, end: int) -> onnx.ModelProto:
        units = self.record.units[start:end]
        if not all(self.record.supported[start:end]):
            raise OrtError(
                "The bundle keeps no ONNX for these layers. Compile it with ort among the --targets."
            )
        last_reader = {name: reader for unit in units for name, reader in unit.outputs.items()}
        inputs = dict.fromkeys(name for unit in units for name in unit.inputs if name not in last_reader)
        constants = dict.fromkeys(name for unit in units for name in unit.constants)
        graph = onnx.helper.make_graph(
            self._model.graph.node[self._first_node[start] : self._first_node[end]],
            f"units_{start}_{end}",
            [self._types[name] for name in inputs],
            [self._types[name] for name, reader in last_reader.items() if reader >= end],
            [self._constants[name] for name in constants],
        )
        return onnx.helper.make_model(
            graph,
            ir_version=self._model.ir_version,
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )


class OrtExecutor:
    """A run that may be stopped or is timed goes unit by unit. Any other is one session, which fuses more."""

    def __init__(self, program: OrtProgram, processor: Processor) -> None:
        self._program = program
        self._processor = processor
        self._cores = set(processor.cores)

    def run(
        self,
        memory: Memory,
        start: int,
        end: int,
        stop: StopFlag | None = None,
        seconds: np.ndarray | None = None,
    ) -> int:
        assert isinstance(memory, OrtMemory)
        with on_cores(self._cores):
            if stop is None and seconds is None and start < end:
                self._program.session(self._processor, start, end).run(memory.values)
                return end
            for unit in range(start, end):
                if stop is not None and stop.value:
                    return unit
                session = self._program.session(self._processor, unit, unit + 1)
                began = time.perf_counter()
                session.run(memory.values)
                if seconds is not None:
                    seconds[unit] += time.perf_counter() - began
        return end

    def close(self) -> None:
        self._program.close_sessions(self._processor)


def load_program(folder: Path, record: OrtRecord) -> OrtProgram:
    return OrtProgram(folder, record)
