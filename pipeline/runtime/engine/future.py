"""A request's future, and the thread that runs users' callbacks so that they hold up no processor."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from slicewright.pipeline.runtime.engine.signals import InterruptibleCondition
from slicewright.pipeline.runtime.inputs import Tensors

_log = logging.getLogger("slicewright.engine")


class CallbackThread:
    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[Any], object], Future[Tensors]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="slicewright callbacks", daemon=True)
        self._thread.start()

    def post(self, callback: Callable[[Any], object], future: "Future[Tensors]") -> None:
        self._calls.put((callback, future))

    def close(self) -> None:
        """After the callbacks that are due."""
        self._calls.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                call[0](call[1])
            except BaseException:
                _log.exception("A request's callback raised")
            del call  # or the last outputs would stay in memory while this thread sleeps


class RequestFuture(Future[Tensors]):
    """Stays pending while its request runs, because `cancel` works until the very end."""

    def __init__(self, callbacks: CallbackThread, withdraw: Callable[["RequestFuture"], None]) -> None:
        super().__init__()
        self._condition = InterruptibleCondition()
        self.processors: tuple[str, ...] = ()  # where it has run, in order
        self._ended_at = 0.0
        self._callback_thread = callbacks
        self._withdraw = withdraw
        self._settling_thread: int | None = None

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        self._withdraw(self)
        return True

    def add_done_callback(self, fn: Callable[["Future[Tensors]"], object]) -> None:
        def call(future: "Future[Tensors]") -> None:
            if threading.get_ident() == self._settling_thread:
                self._callback_thread.post(fn, future)
            else:
                fn(future)

        super().add_done_callback(call)

    def _abandon(self, error: BaseException) -> None:
        """In a forked child, where a lost thread may hold its lock. The callbacks are the parent's."""
        self._condition, self._waiters = InterruptibleCondition(), []
        self._done_callbacks: list[Any] = []
        if not self.done():
            self.set_exception(error)

    def _settle(self, outputs: Tensors | None, error: BaseException | None) -> None:
        """With neither, cancel. A caller's `cancel` that came first wins."""
        self._settling_thread, self._ended_at = threading.get_ident(), time.perf_counter()
        try:
            if outputs is None and error is None:
                super().cancel()
            if not self.set_running_or_notify_cancel():
                return
            if outputs is None:
                self.set_exception(error)
            else:
                self.set_result(outputs)
        finally:
            self._settling_thread = None
