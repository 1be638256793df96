"""Threads for the user's own code, callbacks and a chain's functions, so that it holds up no processor."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

_log = logging.getLogger("slicewright.engine")


class UserThreads:
    def __init__(self, name: str, count: int) -> None:
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._name = name
        self._threads: list[threading.Thread] = []
        self.grow_to(count)

    def grow_to(self, count: int) -> None:
        while len(self._threads) < count:
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)

    def post(self, call: Callable[[], object]) -> None:
        self._calls.put(call)

    def include_the_caller(self) -> bool:
        return threading.current_thread() in self._threads

    def close(self) -> None:
        """After the calls that are due."""
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except BaseException:
                _log.exception("A request's callback raised")
            del call  # or the last outputs would stay in memory while this thread sleeps
