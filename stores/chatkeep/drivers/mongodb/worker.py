"""Keeping signal handlers out of pymongo.

A handler that raises inside pymongo can leave its pool's lock held, and the client then hangs for
good. pymongo also takes a handler's `TimeoutError` for its own, and goes on waiting. Handlers run
only in the main thread, so that thread has its commands run by another, at about 0.1 ms each.
"""

import threading
import weakref
from collections.abc import Callable
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

# A list with the call, which is emptied when the job starts or is given up; its caller's context;
# a list for the result and the error; and a lock that is released at the end.
_Job = tuple[list[Any], Context, list[Any], Any]


class Worker:
    """Runs the main thread's calls in order, so that one it gave up cannot overtake the next.

    It uses bare locks. The standard library's futures and executors are not safe from signals.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=_serve, args=(self._jobs,), name="chatkeep-mongodb", daemon=True
        )
        self._thread.start()
        #: Ends the thread. Also runs if the worker is dropped, and at exit.
        self.stop = weakref.finalize(self, self._jobs.put, None)

    def call(self, function: Callable[[Any], T], argument: Any) -> T:
        """Call `function` where no signal handler can interrupt it."""
        if threading.current_thread() is not threading.main_thread() or not self.stop.alive:
            return function(argument)
        unstarted, unfinished = [(function, argument)], threading.Lock()
        outcome: list[Any] = []
        unfinished.acquire()
        try:
            self._jobs.put((unstarted, copy_context(), outcome, unfinished))
            while not unfinished.acquire(True, 1):
                if unstarted and not self._thread.is_alive():  # stopped before it saw the job
                    return function(argument)
        finally:
            unstarted.clear()
        if outcome[1] is not None:
            raise outcome.pop()
        result: T = outcome[0]
        return result


def _serve(jobs: "SimpleQueue[_Job | None]") -> None:
    for unstarted, context, outcome, unfinished in iter(jobs.get, None):
        try:
            outcome += context.run(*unstarted.pop()), None
        except BaseException as error:  # or the job was given up, and nobody will look
            outcome += None, error
        del context, outcome  # or they would keep a client alive
        unfinished.release()
