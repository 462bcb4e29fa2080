"""The state machine: random conversations, policies and handles, checked against the model."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from chatkeep_conformance.model.memory import Rules
from chatkeep_conformance.model.script import SHAPES
from chatkeep_conformance.model.window import Entry, Limit
from chatkeep_conformance.search import Search
from chatkeep_conformance.simulation import Simulation
from chatkeep_conformance.trial import Trial

TALK = ("U", "A", "U A", "U!", "A!", "R A", "C(a) T(a)", "S", "S2", "S S2")
TOOLS = (
    *("U", "A", "C(a) T(a)", "C(a)", "T(a)", "C(b)", "T(b)", "C(a,b)", "T(a,b)", "T(b,a)"),
    *("C(a,b) T(b) T(a)", "R C(a) T(a)", "C(_)", "T(_)", "C(_,_) T(_,_)", "C(a,a)", "X(a)", "T(c)"),
)


def _limits(unit: str, most: int) -> st.SearchStrategy[Limit]:
    return st.integers(1, most).flatmap(
        lambda size: st.builds(
            Limit, st.just(unit), st.just(size), st.none() | st.integers(1, size)
        )
    )


_sizes = _limits("messages", 9) | _limits("tokens", 24)
_any_limit = _sizes | _limits("turns", 4) | st.builds(Limit, st.just("hours"), st.integers(0, 6))
WINDOWS = st.builds(Rules, st.tuples(_sizes))
POLICIES = st.one_of(
    st.builds(Rules, st.lists(_any_limit, max_size=2).map(tuple)),
    st.just(Rules((Limit("turns", 1),), summarizes=True)),
    st.builds(Rules, st.tuples(_limits("tokens", 24)), st.just(True)),
)
POLICIES_WITH_RECALL = POLICIES | st.builds(Rules, st.tuples(_sizes), recalls=st.just(True))


def explore(
    trial: Trial,
    policies: st.SearchStrategy[Rules],
    phrases: tuple[str, ...],
    history: bool = False,
) -> None:
    """Run the machine with these policies, on conversations made of these phrases."""
    search = Search(trial, trial.profile.examples)
    scripts = st.lists(st.sampled_from(phrases), min_size=1, max_size=4).map(" ".join)
    shapes = st.sampled_from(SHAPES)

    class Machine(RuleBasedStateMachine):
        @initialize(rules=policies, script=scripts, shape=shapes)
        def begin(self, rules: Rules, script: str, shape: str) -> None:
            with search.step():
                self.run = Simulation(trial, rules, history)
                self.run.writer.hours_old = 8
                self.run.add(script, shape)

        @rule(script=scripts, shape=shapes, other_handle=st.booleans())
        def add_together(self, script: str, shape: str, other_handle: bool) -> None:
            self.run.on_other_handle = other_handle
            with search.step():
                self.run.add(script, shape)

        @rule(script=scripts, shape=shapes)
        def add_one_by_one(self, script: str, shape: str) -> None:
            with search.step():
                self.run.play(script, shape)

        @precondition(lambda self: not self.run.rules.recalls)
        @rule(script=scripts, shape=shapes)
        def add_and_prompt(self, script: str, shape: str) -> None:
            with search.step():
                self.run.add(script, shape)
                self.run.check_prompt()

        @rule(rules=policies, hours=st.integers(0, 3))
        def change_policy_later(self, rules: Rules, hours: int) -> None:
            self.run.writer.hours_old = max(self.run.writer.hours_old - hours, 0)
            self.run.rules = rules
            with search.step():
                self.run.compare("under another policy")

        @rule(start=st.integers(0, 3), length=st.integers(0, 6), script=scripts, raw=st.booleans())
        def replace(self, start: int, length: int, script: str, raw: bool) -> None:
            entries = self.run.model.window[start : start + length] + self._unpinned(script)
            with search.step():
                (self.run.update if raw else self.run.set)(entries)

        @rule(turns=st.integers(1, 3))
        def rewind(self, turns: int) -> None:
            with search.step():
                self.run.rewind(turns)

        @rule(what=st.sampled_from(["reopen", "clear", "delete"]))
        def start_again(self, what: str) -> None:
            with search.step():
                if what == "reopen":
                    trial.close(self.run.store)
                    self.run.compare("after a reopening")
                else:
                    self.run.clear(through_store=what == "delete")

        def _unpinned(self, script: str) -> list[Entry]:
            return [entry for entry in self.run.writer.write(script) if entry.kind != "system"]

    search.explore(Machine)
