"""Which of a graph's messages are new to the store, and what the model is sent in their place.

With a checkpointer the state holds the whole thread, evicted messages too, so the state also marks
those that were stored. A step that fails updates no state; what it stored is found in the window.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import uuid4
from zlib import crc32

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
)

from chatkeep import dialects
from chatkeep.errors import InvalidInputError
from chatkeep.integrations.conversation import Conversation, after_newest_stored
from chatkeep.messages import Message

SAVED = "chatkeep_saved"

log = logging.getLogger("chatkeep")


def _mark(message: BaseMessage) -> str:
    if not isinstance(message, HumanMessage):
        return str(message.id)
    # A question that was edited keeps its id, and is a new question.
    return f"{message.id}:{crc32(ascii(message.content).encode()):x}"


def marks(messages: Iterable[BaseMessage]) -> list[str]:
    """What the state keeps for messages that have been stored."""
    return [_mark(message) for message in messages if message.id]


def _saved_ids(state: Mapping[str, Any]) -> set[str | None]:
    saved = set(state.get(SAVED, ()))
    return {message.id for message in state["messages"] if _mark(message) in saved}


def _without_restated(
    messages: Sequence[BaseMessage], state: Mapping[str, Any]
) -> Sequence[BaseMessage]:
    """LangChain's own summary of messages that were stored would pass for a new question."""
    if not state.get(SAVED):
        return messages
    return [m for m in messages if m.additional_kwargs.get("lc_source") != "summarization"]


def _graph_id(message: Message) -> object:
    if message.native is None or message.dialect != "langchain":
        return message.id
    body = message.native.body
    return body.get("data", body).get("id") or message.id


def _identity(message: Message) -> tuple[object, str]:
    return _graph_id(message), message.text


def _not_yet_stored(
    new: list[Message], stored: list[Message], saved: set[str | None]
) -> Sequence[Message]:
    # A cached reply comes with the id that it had before, so only the unmarked end is searched.
    start = max((at for at, m in enumerate(stored, 1) if _graph_id(m) in saved), default=0)
    return after_newest_stored(new, stored[start:], _identity)


def _load(message: BaseMessage) -> Message:
    try:
        return dialects.load("langchain", [message])[0]
    except InvalidInputError:
        if not isinstance(message, ToolMessage) or message.artifact is None:
            raise
    # No model reads an artifact, and the run's result still has it.
    log.warning("a tool's artifact is not plain data, so its result is stored without it")
    return _load(message.model_copy(update={"artifact": None}))


async def save(memory: Conversation, state: Mapping[str, Any]) -> None:
    """Store the messages with which a run ended."""
    saved = _saved_ids(state)
    own = _without_restated(state["messages"], state)
    new = [_load(message) for message in own if message.id not in saved]
    if new:
        await memory.record(lambda stored: _not_yet_stored(new, stored, saved))


async def with_window(memory: Conversation, request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Store what is new, and return the request with the window as its messages."""
    before, own, after = _split(request)
    saved = _saved_ids(request.state)
    unsaved = [message for message in own if message.id not in saved]
    new = list(map(_load, unsaved))
    memory.check_size(new)
    asked = max((at for at, m in enumerate(own) if isinstance(m, HumanMessage)), default=None)

    def choose(stored: list[Message]) -> Sequence[Message]:
        if asked is not None and own[asked].id in saved.difference(map(_graph_id, stored)):
            # The turn in progress left the store while it was paused.
            return list(map(_load, own[asked:]))
        return _not_yet_stored(new, stored, saved)

    window = messages_from_dict((await memory.prompt(await memory.record(choose)))["messages"])
    if said := [message for message in unsaved or own if not isinstance(message, SystemMessage)]:
        window = _up_to(window, said[-1])
    if request.system_message and window and _says_the_same(window[0], request.system_message):
        del window[0]
    messages: list[Any] = [*before, *window, *after]
    return request.override(messages=messages)


def _split(request: ModelRequest[Any]) -> tuple[list[BaseMessage], ...]:
    """The state's messages, between those that outer middleware added for this call alone."""
    in_state = {message.id for message in request.state["messages"]}
    malformed = {
        call["id"]
        for message in request.messages
        if isinstance(message, AIMessage)
        for call in message.invalid_tool_calls
    }
    before: list[BaseMessage] = []
    own: list[BaseMessage] = []
    after: list[BaseMessage] = []
    for message in _without_restated(request.messages, request.state):
        if message.id in in_state:
            own.append(message)
        elif isinstance(message, ToolMessage) and message.tool_call_id in malformed:
            # The agent's own answer, which joins the state after this step.
            message.id = message.id or str(uuid4())
            own.append(message)
        else:
            (after if own else before).append(message)
    return before, own, after


def _up_to(window: list[BaseMessage], last: BaseMessage) -> list[BaseMessage]:
    """The window without what followed `last`, as a run from an earlier checkpoint must see it."""
    end = max((at for at, m in enumerate(window, 1) if m.id == last.id), default=len(window))
    while end < len(window) and isinstance(window[end], ToolMessage):
        end += 1
    return window[:end]


def _says_the_same(message: BaseMessage, instructions: SystemMessage) -> bool:
    return isinstance(message, SystemMessage) and message.text == instructions.text
