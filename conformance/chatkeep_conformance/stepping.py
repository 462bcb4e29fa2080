"""Acts between the lines of a hand-written store's own code, where races and crashes do harm."""

import contextlib
import inspect
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from chatkeep_conformance.handle import Handle

_VISITS_PER_LINE = 2


def source_files(store: object) -> set[str]:
    """The files that hold the store's own methods, and none of chatkeep's."""
    return {
        inspect.unwrap(method).__code__.co_filename
        for kind in type(store).__mro__
        if not kind.__module__.startswith("chatkeep.")
        for method in vars(kind).values()
        if inspect.isfunction(method) and inspect.isfunction(inspect.unwrap(method))
    }


@contextlib.contextmanager
def between_lines(files: set[str], act: Callable[[], object]) -> Iterator[None]:
    """Call `act` before each line of these files that this thread runs, twice a line at most."""
    visits: Counter[tuple[str, int]] = Counter()

    def trace(frame: FrameType, event: str, _argument: object) -> Any:
        if frame.f_code.co_filename not in files:
            return None
        if event == "line":
            line = frame.f_code.co_filename, frame.f_lineno
            visits[line] += 1
            if visits[line] <= _VISITS_PER_LINE:
                act()
        return trace

    if not files:
        yield
        return
    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def in_slow_motion(handle: Handle, wanted: bool = True) -> contextlib.AbstractContextManager[None]:
    """Let other threads run between lines. Tasks need no help: they switch only at an `await`."""
    files = source_files(handle.subject) if wanted and not handle.asynchronous else set()
    return between_lines(files, lambda: time.sleep(random.uniform(0.0005, 0.003)))
