"""Mixed requests from several threads, with cancellations, bad inputs and faults. Each must end once."""

import gc
import logging
import random
import sys
import threading
from collections import Counter, deque
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import slicewright
from scheduling.models import EACH_CORE
from slicewright.pipeline.frontend.zoo.builder import Builder
from slicewright.pipeline.runtime.inputs import InputError

_CLIENTS, _WINDOW, _PHASES = 4, 12, 10
_FAULT_RATE = 0.002
_POLICIES = ["deadline", "deadline", "latency", "energy", "round-robin", "fixed", "background"]
_EXPECTED = (CancelledError, slicewright.DeadlineMissed, slicewright.ProcessorFailed, InputError)


@dataclass
class Soak:
    outcomes: Counter[str] = field(default_factory=Counter)
    callbacks: int = 0
    faults: int = 0
    interrupted: int = 0  # runs that were stopped before their end
    resident_mib: list[float] = field(default_factory=list)  # after each tenth
    objects: list[int] = field(default_factory=list)  # Python's allocated blocks
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Flaky:
    """Fails now and then, after its units have run and changed the memory."""

    def __init__(self, executor, soak: Soak, seed: int) -> None:
        self._executor, self._soak, self._random = executor, soak, random.Random(seed)
        self.close = executor.close

    def run(self, memory, start, end, stop, seconds) -> int:
        reached = self._executor.run(memory, start, end, stop, seconds)
        fails = self._random.random() < _FAULT_RATE
        with self._soak.lock:
            self._soak.faults += fails
            self._soak.interrupted += reached < end
        if fails:
            raise RuntimeError("an injected fault")
        return reached


def soak(requests: int, folder: Path) -> Soak:
    result = Soak()
    bundles = [_compile(size, folder) for size in (8, 48)]
    logging.getLogger("slicewright.engine").disabled = True
    try:
        with (
            slicewright.Engine(EACH_CORE, max_pending=_WINDOW) as engine,
            ThreadPoolExecutor(_CLIENTS) as pool,
        ):
            models = [(engine.register(path), cases) for path, cases in bundles]
            for number, (model, _) in enumerate(models):
                executors = model._loaded[1][0].executors
                for index, name in enumerate(executors):
                    executors[name] = _Flaky(executors[name], result, 10 * number + index)
            each = requests // (_PHASES * _CLIENTS)
            for phase in range(_PHASES):
                seeds = range(phase * _CLIENTS, (phase + 1) * _CLIENTS)
                for client in [pool.submit(_client, engine, models, each, seed, result) for seed in seeds]:
                    client.result()
                gc.collect()
                result.objects.append(sys.getallocatedblocks())
                result.resident_mib.append(_resident_mib())
    finally:
        logging.getLogger("slicewright.engine").disabled = False
    return result


def _compile(size: int, folder: Path) -> tuple[Path, list[tuple[np.ndarray, np.ndarray]]]:
    """A bundle, and inputs with ONNX Runtime's outputs."""
    import onnxruntime

    builder = Builder("small", 1, size, seed=size)
    first = builder.activate(builder.conv(builder.input, 32, 3))
    network = builder.finish(builder.conv(builder.add(builder.conv(first, 32, 3), first), 4, 1))
    session = onnxruntime.InferenceSession(network.SerializeToString(), providers=["CPUExecutionProvider"])
    images = np.random.default_rng(size).standard_normal((8, 1, 3, size, size), np.float32)
    cases = [(image, session.run(None, {"input": image})[0]) for image in images]
    return slicewright.compile(network, targets=",".join(EACH_CORE), output=folder / str(size)), cases


def _client(engine: slicewright.Engine, models: list, count: int, seed: int, result: Soak) -> None:
    rng, outcomes = random.Random(seed), Counter()
    window: deque[tuple[Future, np.ndarray | None]] = deque()

    def called(_: Future) -> None:
        with result.lock:
            result.callbacks += 1

    for _ in range(count):
        model, cases = rng.choice(models)
        image, expected = rng.choice(cases)
        if rng.random() < 0.02:
            image, expected = image[:, :2], None
        policy, buffer = rng.choice(_POLICIES), image.copy()
        terms = {"processor": rng.choice(EACH_CORE)} if policy == "fixed" else {}
        if policy == "deadline":
            terms = {"deadline_ms": rng.choice([0.01, 1, 5, 1e5]), "run_late": rng.random() < 0.3}
        try:
            future = model.submit({"input": buffer}, policy, **terms)
        except slicewright.QueueFull:
            outcomes["QueueFull"] += 1
            continue
        buffer.fill(np.nan)
        future.add_done_callback(called)
        window.append((future, expected))
        if rng.random() < 0.1:
            rng.choice(window)[0].cancel()
        if rng.random() < 0.05:
            engine.restore(rng.choice(EACH_CORE))
        if len(window) > _WINDOW:
            outcomes[_outcome(*window.popleft())] += 1
    outcomes.update(_outcome(*pair) for pair in window)
    with result.lock:
        result.outcomes += outcomes


def _outcome(future: Future, expected: np.ndarray | None) -> str:
    try:
        found = future.result(timeout=600)["output"]
    except _EXPECTED as error:
        return "wrong" if isinstance(error, InputError) and expected is not None else type(error).__name__
    right = expected is not None and np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()
    return "right" if right else "wrong"


def _resident_mib() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024
