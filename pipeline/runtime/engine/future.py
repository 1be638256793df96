"""A request's future."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from slicewright.pipeline.runtime.engine.signals import InterruptibleCondition
from slicewright.pipeline.runtime.engine.user_threads import UserThreads


class RequestFuture(Future[Any]):
    """Stays pending while its request runs, because `cancel` works until the very end."""

    def __init__(self, callbacks: UserThreads, withdraw: Callable[["RequestFuture"], None]) -> None:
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

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        def call(future: Future[Any]) -> None:
            if threading.get_ident() == self._settling_thread:
                self._callback_thread.post(partial(fn, future))
            else:
                fn(future)

        super().add_done_callback(call)

    def _abandon(self, error: BaseException) -> None:
        """In a forked child, where a lost thread may hold its lock. The callbacks are the parent's."""
        self._condition, self._waiters = InterruptibleCondition(), []
        self._done_callbacks: list[Any] = []
        if not self.done():
            self.set_exception(error)

    def _settle(self, outputs: Any, error: BaseException | None) -> None:
        """A `CancelledError` cancels it. A caller's `cancel` that came first wins."""
        self._settling_thread, self._ended_at = threading.get_ident(), time.perf_counter()
        try:
            if isinstance(error, CancelledError):
                super().cancel()
            if not self.set_running_or_notify_cancel():
                return
            if error is not None:
                self.set_exception(error)
            else:
                self.set_result(outputs)
        finally:
            self._settling_thread = None
