"""Which messages a prompt sends: the window, within its budgets, and with what is recalled."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from chatkeep.errors import InvalidInputError
from chatkeep.memory.eviction.plan import Arrangement, system_parts
from chatkeep.memory.eviction.policies import Policy, Summary, TokenWindow, VectorRecall
from chatkeep.memory.eviction.rules import Rules
from chatkeep.memory.eviction.trimming import trimmed
from chatkeep.memory.eviction.turns import Unit, is_pinned
from chatkeep.memory.eviction.window import Window
from chatkeep.memory.prompt.overflow import fitted
from chatkeep.memory.prompt.steady_prefix import question_in, trimmed_seldom, with_room_for_turn
from chatkeep.memory.prompt.thinking import has_thought
from chatkeep.memory.summaries import CHARACTERS_PER_CALL, length_of
from chatkeep.messages import SYSTEM, Message
from chatkeep.store.edits import View


class _ShortBacklog(Policy):
    """Bounds a prompt under `Summary`, which has no limit, while its summary is behind."""

    def evict(self, window: Window) -> Iterable[Unit]:
        size = 0
        for count, turn in enumerate(reversed(window.turns)):
            size += length_of(turn.messages)
            if size > CHARACTERS_PER_CALL:
                return window.turns[: len(window.turns) - count]
        return []


def to_send(stored: View, added: Sequence[Message], rules: Rules, system: str | None) -> View:
    """The window as if `added` were stored, with `system` as its prompt, and within its budgets."""
    arrangement = Arrangement(stored, added)
    if rules.summarizing:  # while the summarizer is behind, the prompt still keeps to the limits
        limits = (m for m in rules.members if not isinstance(m, Summary | VectorRecall))
        is_unbounded = isinstance(rules.summarizing, Summary)
        arrangement.evict(rules.under(*limits, *[_ShortBacklog()] * is_unbounded))
    else:
        arrangement.evict(rules)
    window = View(arrangement.messages, arrangement.cut)
    view = window if system is None else _with_system(window, system)
    if rules.members and has_thought(view.messages):
        has_evicted = bool(added) and len(window.messages) < len(stored.messages) + len(added)
        view = _for_thinking(view, window, rules, has_evicted)
    elif rules.trim:
        messages, cut = trimmed(view.messages, rules.trim)
        view = View(messages, max(view.cut, cut))
    for budget in rules.budgets:
        if _is_over(view, budget, rules):
            view = _within(view, budget, rules)
    return view


def _for_thinking(view: View, window: View, rules: Rules, has_evicted: bool) -> View:
    """The view with a prefix that stays the same through a turn, as far as the budgets allow."""
    if not rules.trim:
        return with_room_for_turn(view, window, rules, has_evicted)
    view = with_room_for_turn(trimmed_seldom(view, rules.trim), window, rules, has_evicted)
    if any(_is_over(view, budget, rules) for budget in rules.budgets):
        return View(trimmed(view.messages, rules.trim)[0], len(view.messages))
    return view


def _is_over(view: View, budget: TokenWindow, rules: Rules) -> bool:
    return budget.size(view.messages) > budget.limit_for(rules.memory_id)


def _within(view: View, budget: TokenWindow, rules: Rules) -> View:
    """Leave out older turns, which the store keeps while the newest is too large by itself."""
    shorter = Arrangement(view)
    while units := list(budget.evict(Window(rules.memory_id, shorter.messages, fills=True))):
        shorter.remove(units)
    messages = fitted(shorter.messages, budget, rules.memory_id)
    return view if messages == view.messages else View(messages, len(messages))


def check_sendable(standing: Sequence[Message], new: Sequence[Message], rules: Rules) -> None:
    """Raise `WindowOverflowError` if no prompt could hold `new` beside the system prompt."""
    for budget in rules.budgets:
        system = [message for message in standing if message._traits == SYSTEM]
        if budget.size(system) >= budget.limit_for(rules.memory_id):
            system = []  # the fault is not the question's, and `prompt(system=)` may mend it
        fitted([*system, *new], budget, rules.memory_id)


@lru_cache(maxsize=4)
def _system_message(text: str) -> Message:
    """An app gives the same text with each prompt, which then is checked and counted only once."""
    return Message.system(text)


def _with_system(view: View, system: str) -> View:
    if not isinstance(system, str):
        raise InvalidInputError(f"system must be text, not {type(system).__name__}")
    standing = [message for message in view.messages if message._traits & SYSTEM]
    if [(message._traits, message.text) for message in standing] == [(SYSTEM, system)]:
        return view
    messages = [_system_message(str.__str__(system))] if system else []
    for message in view.messages:
        if message._traits != SYSTEM:
            messages.append(system_parts(message, False) if message._traits & SYSTEM else message)
    # Only a remembered prompt can show that earlier replies had this system prompt too.
    return View(messages, len(messages))


def with_recalled(view: View, recalled: list[Message]) -> View:
    """Put recalled turns before the window's own. They change with each question, as a cut does."""
    if not recalled:
        return view
    pinned = sum(map(is_pinned, view.messages))
    messages = [*view.messages[:pinned], *recalled, *view.messages[pinned:]]
    return View(messages, len(recalled) + max(view.cut, question_in(view.messages)))
