"""Policies: which turns and steps leave a window."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from chatkeep.errors import ConfigError
from chatkeep.memory.eviction.tokens import (
    Counter,
    count_uncounted,
    estimate_tokens,
    sizes_of,
    tokens_of,
)
from chatkeep.memory.eviction.turns import Unit, is_pinned
from chatkeep.memory.eviction.window import Window
from chatkeep.messages import RESPONSE, RESULTS, STARTS_TURN, Message
from chatkeep.store.urls import as_seconds

Limit = int | Callable[[Any], int]
Overflow = Literal["raise", "truncate", "allow"]
Summarizer = Callable[[str | None, list[Message]], str | Awaitable[str]]
Embedder = Callable[[list[str]], Any]

# With fewer messages than this still to be counted, all are.
_WORTH_SPARING = 32


class Policy:
    """Decides what leaves a window. Combine policies with `&`; each then has its way."""

    #: If False, returning `window.floor` from `evict` removes the whole newest turn.
    keeps_floor = True

    def evict(self, window: Window) -> Iterable[Unit]:
        """Return those of `window.turns` and `window.steps` that should go.

        It may be called many times for one write, so it must have no side effects.
        """
        raise ConfigError(f"{type(self).__name__} must define evict(window)")

    def members(self) -> Sequence["Policy"]:
        """The simple policies that this one is made of."""
        return (self,)

    def __and__(self, other: "Policy") -> "Policy":
        return AllOf(self, other) if isinstance(other, Policy) else NotImplemented

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if v is not None and k[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


class AllOf(Policy):
    """Several policies, applied in order. `a & b` is the short way to make one."""

    keeps_floor = False  # each member answers for itself

    def __init__(self, *policies: Policy) -> None:
        if not all(isinstance(policy, Policy) for policy in policies):
            raise ConfigError("only policies, such as MessageWindow(20), can be combined")
        members = {id(member): member for policy in policies for member in policy.members()}
        self._members = list(members.values())
        for kind in (Summarizing, VectorRecall, TrimToolResults):
            if sum(isinstance(member, kind) for member in self._members) > 1:
                raise ConfigError(
                    "a memory can have only one summary policy, one VectorRecall and one "
                    "TrimToolResults"
                )

    def members(self) -> Sequence[Policy]:
        return self._members

    def evict(self, window: Window) -> Iterable[Unit]:
        gone: list[Unit] = []
        units: list[Unit] = []
        for member in self._members:
            if units:
                window = window.without(set(units))
            units = chosen_by(member, window)
            gone += units
        return gone

    def __repr__(self) -> str:
        return " & ".join(map(repr, self._members))


def chosen_by(policy: Policy, window: Window) -> list[Unit]:
    """The units that `policy` evicts, held to the rules that no policy may break."""
    chosen = policy.evict(window)
    if type(policy).evict in _KNOWN_TO_KEEP_THE_RULES and isinstance(chosen, list):
        return chosen
    if not hasattr(chosen, "__iter__"):
        raise _not_units(policy)
    units = list(chosen)
    if not units:
        return units
    layout = window.layout
    if not all(type(unit) is Unit for unit in units):
        raise _not_units(policy)
    wanted = set(units)
    if layout.floor in wanted and not policy.keeps_floor:
        return [*(unit for unit in layout.turns if unit in wanted), *layout.steps, layout.floor]
    return [unit for unit in (*layout.turns, *layout.steps) if unit in wanted]


def _not_units(policy: Policy) -> ConfigError:
    return ConfigError(f"{type(policy).__name__}.evict must return units of the window it is given")


def _positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ConfigError(f"{name} must be a positive integer, not {value!r:.80}")
    return int(value)


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise ConfigError(f"{name} must be callable, not {type(value).__name__}")
    return value


class _Bounded(Policy):
    """Evicts the oldest turns, then the newest turn's oldest steps, until the window fits."""

    def __init__(self, limit: Limit, *, keep: Limit | None = None) -> None:
        self.limit = limit if callable(limit) else _positive("limit", limit)
        self.keep = keep if keep is None or callable(keep) else _positive("keep", keep)
        if isinstance(self.keep, int) and isinstance(self.limit, int) and self.keep > self.limit:
            raise ConfigError(f"keep ({keep}) cannot be above the limit ({limit})")

    def size(self, messages: Sequence[Message]) -> int:
        """How much of the limit the messages take."""
        raise NotImplementedError

    def limit_for(self, memory_id: Any) -> int:
        """The limit of one memory."""
        return _positive("limit", self.limit(memory_id)) if callable(self.limit) else self.limit

    def evict(self, window: Window) -> Iterable[Unit]:
        limit, size = self.limit_for(window.memory_id), self.size(window.messages)
        if size <= limit:
            return []
        keep = _positive("keep", self.keep(window.memory_id)) if callable(self.keep) else self.keep
        mark = limit if window.fills else min(keep or limit, limit)
        gone = []
        for turn in window.oldest_turns():
            gone.append(turn)
            size -= self.size(turn.messages)
            if size <= mark:
                return gone
        if size > limit:  # the newest turn is cut only if it is itself too large
            for step in self._steps_of(window):
                gone.append(step)
                size -= self.size(step.messages)
                if size <= mark:
                    break
        return gone

    def _steps_of(self, window: Window) -> list[Unit]:
        return window.steps


class MessageWindow(_Bounded):
    """At most `limit` messages. Once over it, evicts down to `keep`, if that is given."""

    def size(self, messages: Sequence[Message]) -> int:
        return len(messages)


class TurnWindow(_Bounded):
    """The newest `limit` turns, however long each is."""

    def size(self, messages: Sequence[Message]) -> int:
        starts = [m._traits & STARTS_TURN > 0 for m in messages if not (is_pinned(m) or m.is_note)]
        # What precedes the first user message is a turn of its own.
        return sum(starts) + (starts[:1] == [False])

    def _steps_of(self, window: Window) -> list[Unit]:
        return []


class TokenWindow(_Bounded):
    """At most `limit` tokens, by `counter` or else by an estimate that errs high.

    `overflow` says what `prompt()` does when the part that is never evicted is over the limit.
    """

    def __init__(
        self,
        limit: Limit,
        counter: Counter | None = None,
        *,
        keep: Limit | None = None,
        overflow: Overflow = "raise",
    ) -> None:
        super().__init__(limit, keep=keep)
        if overflow not in ("raise", "truncate", "allow"):
            raise ConfigError(f"overflow must be 'raise', 'truncate' or 'allow', not {overflow!r}")
        self.counter = None if counter is None else _function("counter", counter)
        self.overflow = overflow

    def size(self, messages: Sequence[Message]) -> int:
        return sum(self.sizes(messages))

    def sizes(self, messages: Sequence[Message]) -> list[int]:
        """The tokens of each message."""
        return sizes_of(messages, self.counter or estimate_tokens)

    def horizon(self, messages: Sequence[Message], memory_id: Any) -> int:
        """Where a turn starts, all before which must go, and so need not be counted; or else 0."""
        counter = self.counter or estimate_tokens
        if len(messages) < _WORTH_SPARING or count_uncounted(messages, counter) < _WORTH_SPARING:
            return 0
        room, is_newest_turn = self.limit_for(memory_id), True
        for at in reversed(range(len(messages))):
            message = messages[at]
            # The newest turn may be oversized, and a result or note may leave with another turn.
            if not is_newest_turn and message._traits & (STARTS_TURN | RESPONSE):
                room -= 0 if message._traits & RESULTS else tokens_of(message, counter)
            if message._traits & STARTS_TURN:
                if room < 0:
                    return at
                is_newest_turn = False
        return 0

    def admits(self, messages: Sequence[Message], memory_id: Any) -> bool:
        """Whether all the messages are within the limit."""
        if self.horizon(messages, memory_id):
            return False
        return sum(self.sizes(messages)) <= self.limit_for(memory_id)

    def evict(self, window: Window) -> Iterable[Unit]:
        if not (horizon := self.horizon(window.messages, window.memory_id)):
            return super().evict(window)
        older = set(map(id, window.messages[:horizon])) - set(map(id, window.messages[horizon:]))
        old = [turn for turn in window.turns if older.issuperset(map(id, turn.messages))]
        return [*old, *super().evict(window.without(set(old)))]


class TimeWindow(Policy):
    """Evicts each turn once its newest message is older than `age` (seconds or a timedelta).

    The backend's clock tells the time, so a host whose own is wrong deletes nothing early.
    """

    keeps_floor = False

    def __init__(self, age: float | timedelta) -> None:
        self.age = timedelta(seconds=as_seconds("age", age))

    def evict(self, window: Window) -> Iterable[Unit]:
        oldest = datetime.now(UTC) + window.clock_skew - self.age

        def count_old(messages: Sequence[Message]) -> int:
            return len([m for m in messages if m.created_at < oldest and not is_pinned(m)])

        # Turns are worked out only as far as the last old message.
        unseen, gone = count_old(window.messages), []
        for turn in window.oldest_turns() if unseen else ():
            if (old := count_old(turn.messages)) == len(turn.messages):
                gone.append(turn)
            if not (unseen := unseen - old):
                break
        newest = [*window.steps, window.floor] if unseen else []
        if unseen == sum(len(unit.messages) for unit in newest):
            gone += newest
        return gone


_KNOWN_TO_KEEP_THE_RULES = (_Bounded.evict, TokenWindow.evict, AllOf.evict, TimeWindow.evict)


class TrimToolResults(Policy):
    """Cuts old tool results to stubs in prompts. It evicts nothing, and storage keeps them whole.

    A token budget beside it counts the stubs.

    Args:
        keep: How many of the newest steps keep their results whole. A plain answer is a step too.
        max_chars: The size of a stub.
    """

    def __init__(self, keep: int = 3, max_chars: int = 500) -> None:
        self.keep = _positive("keep", keep)
        self.max_chars = _positive("max_chars", max_chars)

    def evict(self, window: Window) -> Iterable[Unit]:
        return []


class Summarizing(Policy):
    """Base of the summary policies. With one, whatever is evicted is summarised first."""

    _summarizer: Summarizer

    @property
    def summarizer(self) -> Summarizer:
        """Called with the previous summary, or None, and the messages to fold into it."""
        return self._summarizer


class Summary(Summarizing):
    """Keeps the newest turn, and folds each earlier one into a summary."""

    def __init__(self, summarizer: Summarizer) -> None:
        self._summarizer = _function("summarizer", summarizer)

    def evict(self, window: Window) -> Iterable[Unit]:
        return window.turns


class SummaryBuffer(TokenWindow, Summarizing):
    """Recent turns as they are, and a summary of older ones, within `limit` tokens together."""

    def __init__(
        self,
        summarizer: Summarizer,
        limit: Limit,
        counter: Counter | None = None,
        *,
        keep: Limit | None = None,
        overflow: Overflow = "raise",
    ) -> None:
        super().__init__(limit, counter, keep=keep, overflow=overflow)
        self._summarizer = _function("summarizer", summarizer)


class VectorRecall(Policy):
    """A recent `window`, plus in each prompt the `k` earlier turns nearest to the newest question.

    `window` is a policy, or a number of messages. This turns the transcript on.
    """

    def __init__(self, embedder: Embedder, k: int, window: Policy | int) -> None:
        self.embedder: Embedder = _function("embedder", embedder)
        self.k = _positive("k", k)
        self.window = window if isinstance(window, Policy) else MessageWindow(window)

    def members(self) -> Sequence[Policy]:
        return (self, *self.window.members())

    def evict(self, window: Window) -> Iterable[Unit]:
        return ()  # its window is a member in its own right
