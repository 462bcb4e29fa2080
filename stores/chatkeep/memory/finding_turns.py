"""Where one turn's question and replies lie in a window that others may have added to."""

from collections.abc import Collection

from chatkeep.memory.eviction.turns import is_pinned
from chatkeep.messages import CALLS, RESPONSE, STARTS_TURN, Message
from chatkeep.pairing import stands_alone


def position_of(question: list[Message], window: list[Message]) -> int:
    """Where the question's last message stands, or -1."""
    wanted = question[-1].id
    return next((at for at in reversed(range(len(window))) if window[at].id == wanted), -1)


def without(messages: list[Message], others: list[Message]) -> list[Message]:
    """The messages whose ids are not among the others'."""
    ids = {message.id for message in others}
    return [message for message in messages if message.id not in ids]


def turn_in(
    question: list[Message], window: list[Message], own: Collection[Message] = ()
) -> list[int]:
    """The indexes of the whole turn that holds the question, with the notes that were asked.

    A user's message among the turn's `own` replies, such as a request to try again, is part of it.
    """
    start = stop = position_of(question, window)
    if start < 0:
        return []
    while start and not window[start]._traits & STARTS_TURN and not is_pinned(window[start - 1]):
        start -= 1
    asked = {message.id for message in question}
    while start and window[start - 1].id in asked:
        start -= 1
    stop += 1
    asked.update(message.id for message in own)
    while stop < len(window) and (
        window[stop].id in asked or not window[stop]._traits & STARTS_TURN
    ):
        stop += 1
    while stop < len(window) and window[stop - 1].is_note and window[stop - 1].id not in asked:
        stop -= 1  # those are the next turn's
    return list(range(start, stop))


def is_followed(turn: list[int], window: list[Message]) -> bool:
    """Whether another turn comes after the one at these indexes."""
    return bool(turn) and turn[-1] < len(window) - 1


def replies_to(
    question: list[Message], window: list[Message], own: Collection[Message] = ()
) -> list[Message]:
    """The rest of the question's turn."""
    end = position_of(question, window)
    return [window[at] for at in turn_in(question, window, own) if at > end]


def is_answered(replies: list[Message]) -> bool:
    """Whether the model has had the last word, and waits for no tool."""
    last = replies[-1]._traits
    return bool(last & RESPONSE) and not last & CALLS and stands_alone(replies)


def was_evicted(question: list[Message], earlier: list[Message], window: list[Message]) -> bool:
    """Whether a question can have left a window as its oldest turn, to make room for another."""
    remaining = {message.id for message in window}
    older = earlier[: max(position_of(question, earlier), 0)]
    if any(message.id in remaining and not is_pinned(message) for message in older):
        return False
    return any(message._traits & STARTS_TURN for message in window)
