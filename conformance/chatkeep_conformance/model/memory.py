"""A model of one memory over time: its window, its transcript and its summary."""

from collections.abc import Sequence
from dataclasses import dataclass

from chatkeep import Message
from chatkeep_conformance.model.script import weigh
from chatkeep_conformance.model.window import Entry, Limit, evicted_to, merged, undone


@dataclass(frozen=True)
class Rules:
    """A policy, as the model sees it."""

    limits: tuple[Limit, ...] = ()
    #: Whether what is evicted goes into a summary first.
    summarizes: bool = False
    recalls: bool = False


def summarize(previous: str | None, messages: Sequence[Message]) -> str:
    """The kit's summarizer. Its text shows which messages were folded in, and how often."""
    return " ".join(sorted([*(previous or "").split(), *(message.id for message in messages)]))


class Memory:
    """What a store must hold after each call."""

    def __init__(self) -> None:
        self.window: list[Entry] = []
        self.transcript: list[Entry] = []

    def view(self, rules: Rules) -> list[Entry]:
        """The window as it is read. Only a write makes a summary, so a read then evicts nothing."""
        return self.window if rules.summarizes else evicted_to(self.window, rules.limits)

    def add(self, entries: Sequence[Entry], rules: Rules) -> None:
        """Add entries under the rules."""
        self.window, accepted = merged(self.window, entries)
        self.transcript += accepted
        self._evict(rules)

    def set(self, entries: Sequence[Entry], rules: Rules) -> None:
        """Replace the window. What is evicted, or hidden by the rules, stays in the transcript."""
        visible = self.view(rules)
        self.transcript = [e for e in self.transcript if e in entries or e not in visible]
        self.transcript += [e for e in entries if e not in self.window and e.kind != "summary"]
        self.window = list(entries)
        self._evict(rules)

    def rewind(self, turns: int, history: bool) -> None:
        """Undo the newest turns. With no summary, nothing that was evicted comes back."""
        pinned = [entry for entry in self.window if entry.kind in ("system", "summary")]
        gone = undone(self.window, turns) + undone(self.transcript, turns) * history
        gone = [entry for entry in gone if entry not in pinned]
        was_summarised = any(entry.kind == "summary" for entry in pinned) and any(
            entry not in self.window and entry.kind != "system" for entry in gone
        )
        self.window = [entry for entry in self.window if entry not in gone]
        self.transcript = [entry for entry in self.transcript if entry not in gone]
        if was_summarised:  # the summary tells of what was undone, so the rest takes its place
            self.window = [entry for entry in self.window if entry.kind == "system"]
            self.window += [entry for entry in self.transcript if entry.kind != "system"]

    def _evict(self, rules: Rules) -> None:
        while (kept := evicted_to(self.window, rules.limits)) != self.window:
            if rules.summarizes:
                kept = _with_summary(kept, [e.message for e in self.window if e not in kept])
            self.window = kept


def _with_summary(window: list[Entry], folded: list[Message]) -> list[Entry]:
    previous = next((entry.message.text for entry in window if entry.kind == "summary"), None)
    message = Message.summary(summarize(previous, folded))
    return [
        *(entry for entry in window if entry.kind == "system"),
        Entry("summary", "summary", message, tokens=weigh(message)),
        *(entry for entry in window if entry.kind not in ("system", "summary")),
    ]
