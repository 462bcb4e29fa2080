"""Which of Claude's thinking may go back: only what stands behind the prefix it was made under.

The store notes where a window was last cut, but not which prompt a reply answered. So this process
remembers a hash of each recent prompt. That shows when a cut has left a prompt's prefix as it was,
and when the prefix has changed with no cut, as under `prompt(system=)`. For a reply to a prompt
that it does not remember, the stored cut decides.
"""

from collections import OrderedDict
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter

import msgspec

from chatkeep.messages import Message
from chatkeep.parts import Opaque

_REMEMBERED_PROMPTS = 16_384


def thinking_flags(messages: Sequence[Message]) -> list[bool]:
    """Whether each message has thinking."""
    return [message._derived.has_thinking for message in messages]


def has_thought(messages: Sequence[Message]) -> bool:
    """Whether the window holds thinking."""
    return True in thinking_flags(messages)


def _digest(messages: Sequence[Message]) -> int:
    """A hash of what the messages say."""
    return hash(tuple([message._derived.content_hash or _hashed(message) for message in messages]))


def _hashed(message: Message) -> int:
    try:
        content_hash = hash((message.role, message.parts))
    except TypeError:  # an opaque part holds a dict
        content_hash = hash((message.role, repr(message.parts)))
    message._derived.content_hash = content_hash
    return content_hash


class _Sent(msgspec.Struct, gc=False):
    """What is known of the prompts that ended on one message."""

    cuts: dict[int, int] = {}  # the hash of each prompt, and its cut
    next_id: str | None = None  # of the message that followed, once a later prompt has shown it


# By the id and time of the prompt's last message, oldest first.
_sent: OrderedDict[tuple[str, datetime], _Sent] = OrderedDict()
_key_of = attrgetter("id", "created_at")


def forget_prompts() -> None:
    """Know no more of earlier prompts than a new process does."""
    _sent.clear()


def _awaits_reply(messages: Sequence[Message]) -> bool:
    """Whether they end on a question, on results, or on a server-side tool that was paused."""
    if not messages:
        return False
    last = messages[-1]
    return last.role in ("user", "tool") or (bool(last.parts) and type(last.parts[-1]) is Opaque)


def note_prompt(messages: Sequence[Message], cut: int, strict: bool) -> None:
    """Remember that these messages were sent, with no thinking in the first `cut` of them."""
    if not _awaits_reply(messages):
        return
    key = _key_of(messages[-1])
    if (sent := _sent.get(key)) is None:
        sent = _sent.setdefault(key, _Sent())
        if len(_sent) > _REMEMBERED_PROMPTS:
            _sent.popitem(last=False)
        for at in range(len(messages) - 1, 0, -1):
            if previous := _sent.get(_key_of(messages[at - 1])):
                previous.next_id = previous.next_id or messages[at].id
                break
    sent.next_id = None
    if len(sent.cuts) < 2:  # with two, there is no telling which one a reply answers
        digest = _digest(messages) + strict
        sent.cuts[digest] = max(cut, sent.cuts.get(digest, 0))


def checked_cut(messages: Sequence[Message], stored_cut: int, strict: bool) -> int:
    """How many of the messages, some of which have thinking, must go without it."""
    flags = thinking_flags(messages)
    # If the newest thinking has its prefix, so has all the thinking that was sent in that prefix.
    newest = len(flags) - 1 - flags[::-1].index(True)
    prefix = messages[:newest]
    if not _awaits_reply(prefix):  # what it answered is gone
        return max(stored_cut, newest + 1)
    if (sent := _sent.get(_key_of(prefix[-1]))) is None:
        return stored_cut
    cuts, digest = sent.cuts.copy(), _digest(prefix) + strict
    # After a removal, a reply can stand behind a prompt that was not its own.
    if cuts.keys() == {digest} and sent.next_id in (None, messages[newest].id):
        return cuts[digest]
    return max(stored_cut, newest + 1)
