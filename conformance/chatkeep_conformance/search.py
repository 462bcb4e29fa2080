"""Seeded random search with Hypothesis, which reports the smallest failure that it found."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import HypothesisException
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test
from hypothesis.strategies import SearchStrategy

from chatkeep_conformance.clause import BrokenPromiseError, as_broken_promise
from chatkeep_conformance.trial import Trial

T = TypeVar("T")

_SECONDS_TO_SHRINK = 1.5


class _OutOfTime(BaseException):
    """Ends the shrinking. Hypothesis lets through what is not an `Exception`."""


class Search:
    """Keeps failures as they happen, since a broken store may not fail the same way twice."""

    def __init__(self, trial: Trial, examples: int) -> None:
        self._trial = trial
        self._smallest: BrokenPromiseError | None = None
        self._deadline = float("inf")
        self._settings = hypothesis.settings(
            max_examples=examples,
            stateful_step_count=trial.profile.steps,
            database=None,
            deadline=None,
            derandomize=False,
            phases=(Phase.generate, Phase.shrink),
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """Wraps each part of an example that calls the store."""
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        try:
            yield
        except HypothesisException:
            raise
        except Exception as error:
            broken = as_broken_promise(error)
            broken.steps = self._trial.journal.steps()
            self._deadline = min(self._deadline, time.monotonic() + _SECONDS_TO_SHRINK)
            if self._smallest is None or _length(broken) <= _length(self._smallest):
                self._smallest = broken
            raise

    def for_all(self, strategy: SearchStrategy[T], test: Callable[[T], object]) -> None:
        """Try `test` on values of the strategy."""

        def example(value: T) -> None:
            self._trial.journal.begin()
            with self.step():
                test(value)

        given = self._settings(hypothesis.given(strategy)(example))
        self._run(hypothesis.seed(self._trial.seed)(given))

    def explore(self, machine: Callable[[], RuleBasedStateMachine]) -> None:
        """Run a state machine whose rules use `step`."""
        seeded = hypothesis.seed(self._trial.seed)(machine)
        self._run(lambda: run_state_machine_as_test(seeded, settings=self._settings))  # type: ignore[no-untyped-call]

    def _run(self, search: Callable[[], None]) -> None:
        try:
            search()
        except (Exception, _OutOfTime):
            if self._smallest is None:
                raise
            raise self._smallest from None


def _length(broken: BrokenPromiseError) -> int:
    return sum(map(len, broken.steps or ()))
