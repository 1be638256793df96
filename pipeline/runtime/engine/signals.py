"""Python runs signal handlers on the main thread between any two steps, also while it holds a lock."""

import threading
from operator import attrgetter
from traceback import walk_stack
from types import FrameType
from typing import Any


class InterruptibleCondition(threading.Condition):
    """`with` calls the lock itself. Ctrl-C inside the usual Python wrapper leaves the lock held."""

    __enter__: Any = property(attrgetter("_lock.__enter__"))
    __exit__: Any = property(attrgetter("_lock.__exit__"))


def interrupted_the_engine(caller: FrameType | None) -> bool:
    """Whether `caller` may be a signal handler whose thread holds a lock that the workers need."""
    if caller is None or threading.current_thread() is not threading.main_thread():
        return False
    asleep = False  # in `future.result()`, which lets go of the future's lock meanwhile
    for frame, _ in walk_stack(caller):
        if frame.f_code is threading.Condition.wait.__code__:
            asleep = not frame.f_locals["self"]._is_owned()
        if frame.f_globals.get("__package__") == __package__:
            return True
        if frame.f_globals.get("__name__") == "concurrent.futures._base" and not asleep:
            return True
    return False
