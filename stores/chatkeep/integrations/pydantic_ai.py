"""A capability that gives a pydantic-ai agent its memory."""

import logging
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self

from chatkeep import ChatkeepError, ConfigError, InvalidInputError, MemoryId, Message, dialects
from chatkeep.dialects.fields import MalformedError
from chatkeep.dialects.objects import to_plain
from chatkeep.integrations.conversation import AnyStore, Conversation, Owner, Policies, opener
from chatkeep.integrations.matching import (
    after_newest_stored,
    index_of_call,
    rest_of_turn,
    without_standing_prompt,
)
from chatkeep.integrations.run import Run
from chatkeep.plugins import missing_extra

try:
    from pydantic_ai import AgentRunResult, DeferredToolResults, RunContext, UserPromptNode
    from pydantic_ai.capabilities import (
        AbstractCapability,
        CapabilityOrdering,
    )
    from pydantic_ai.messages import (
        ModelMessage,
        ModelMessagesTypeAdapter,
        SystemPromptPart,
        ToolReturnPart,
    )
    from pydantic_ai.models import ModelRequestContext
except ImportError as error:
    raise missing_extra("the pydantic-ai capability", "pydantic-ai", error) from error

_DIALECT = "pydantic_ai"

log = logging.getLogger("chatkeep")


def _conversation_id(ctx: RunContext[Any]) -> MemoryId:
    if ctx.conversation_id is None:
        raise ConfigError("ChatkeepCapability needs the run's conversation_id")
    return ctx.conversation_id


class ChatkeepCapability(AbstractCapability[Any]):
    """Stores an agent's messages, and sends the model the window.

    A run raises `OwnerError` on another's conversation, and `WindowOverflowError` for a question
    that could never be sent within a token budget.

    Args:
        store: A sync or asyncio store.
        policy: Decides what leaves the window.
        history: Keep evicted messages in a transcript.
        memory_id: A function of the run's context. By default the id is its `conversation_id`.
        owner: Whose conversations they are, or a function of the run's context that says so.

    Raises:
        ConfigError: The store, the policy or `memory_id` is not valid.
    """

    def __init__(
        self,
        store: AnyStore,
        policy: Policies = None,
        *,
        history: bool = False,
        memory_id: Callable[[RunContext[Any]], MemoryId] = _conversation_id,
        owner: Owner[RunContext[Any]] = None,
    ) -> None:
        self._open = opener(store, policy, _DIALECT, history, memory_id, owner)
        self._run: _AgentRun | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        """None: a store cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        """Outermost: other capabilities see the window, and their changes to a result are kept."""
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """A copy, which holds the run's turn."""
        return copy(self)

    async def _run_of(self, ctx: RunContext[Any]) -> "_AgentRun":
        if self._run is None:
            conversation: Conversation = self._open(ctx)
            self._run = await conversation.wait(_AgentRun.read, conversation)
        self._run.messages = ctx.messages
        return self._run

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        """If the run fails or is stopped, keep the tools that ran."""
        try:
            return await handler()
        except BaseException as error:
            if run := self._run:
                was_stopped = not isinstance(error, Exception)
                try:
                    await run.conversation.finish(run.leave, was_stopped)
                except ChatkeepError as other:  # what ended the run matters more
                    log.warning("a failed run's last step was not stored: %s", type(other).__name__)
            raise

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Give a run that brings deferred results the stored calls that they answer."""
        if isinstance(node, UserPromptNode) and node.deferred_tool_results:
            run = await self._run_of(ctx)
            if not ctx.messages:
                ctx.messages[:] = run.paused_at(node.deferred_tool_results)
        return node

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Store the step that has finished, and send the window."""
        run = await self._run_of(ctx)
        window = await run.conversation.finish(run.window_after, request_context.messages)
        return replace(request_context, messages=window)

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        """Store the answer."""
        run = await self._run_of(ctx)
        await run.conversation.finish(run.end, result.all_messages())
        return result


class _AgentRun(Run):
    """Follows the agent's own list of messages."""

    messages: Sequence[ModelMessage] = ()  # the list itself, which the agent goes on adding to
    _has_begun = False
    _newest: ModelMessage | None = None  # of those that it has taken
    _taken: Sequence[Message] = ()  # the last batch, as it looked then

    def paused_at(self, deferred: DeferredToolResults) -> list[ModelMessage]:
        """The window, up to the end of the turn that waits for these results."""
        window = self.turn.stored
        at = index_of_call(window, next(iter([*deferred.approvals, *deferred.calls]), ""))
        if at is not None:
            window = window[:at] + rest_of_turn(window, at)
        messages = ModelMessagesTypeAdapter.validate_python(dialects.dump(_DIALECT, window))
        self._newest = messages[-1] if messages else None
        return messages

    async def window_after(self, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        await self._take(messages, self._new_in(messages))
        return ModelMessagesTypeAdapter.validate_python((await self.prompt())["messages"])

    async def end(self, messages: Sequence[ModelMessage]) -> None:
        await self._take(messages, self._new_in(messages))
        await self.add()

    async def leave(self, was_stopped: bool) -> None:
        """Keep a step whose tools had begun, or the text that a caller who stopped has seen."""
        messages = self.messages
        new = self._new_in(messages)
        # Once tools begin, the agent lists a request for their results, even if it stays empty.
        has_tools = any(m.tool_calls or m.tool_results for m in new)
        if has_tools and messages[-1].kind == "request":
            await self._take(messages, [message for message in new if message.parts])
        elif was_stopped and new and new[-1].role == "assistant" and new[-1].text:
            await self.add([Message.assistant(new[-1].text, metadata={"cut_short": True})])

    def _new_in(self, messages: Sequence[ModelMessage]) -> Sequence[Message]:
        start = next((at for at, m in enumerate(messages, 1) if m is self._newest), 0)
        given = _load(messages[start:])
        if start:
            return given
        times = set(map(_time_of, given))
        known = [m for m in (*self.turn.stored, *self._taken) if _time_of(m) in times]
        return after_newest_stored(given, known, _identity)

    async def _take(self, messages: Sequence[ModelMessage], new: Sequence[Message]) -> None:
        new = without_standing_prompt(new, self.turn.stored)
        if not self._has_begun:
            await self.ask(new)
        elif new:
            await self._follow_change()
            await self.add(new)
        self._has_begun = True
        if new:
            self._newest, self._taken = messages[-1], new

    async def _follow_change(self) -> None:
        """The agent writes on a request after the hooks have seen it, to announce a tool, say."""
        if not (self._newest and self._taken):
            return
        *earlier, old = self._taken
        if self.is_cleared or _is_as_loaded(self._newest, old):
            return
        if (as_sent := _load([self._newest])[-1]) == old:
            return
        if not self.holds_question:
            with suppress(InvalidInputError):  # it has left the memory
                await self.conversation.memory.replace(old.id, as_sent)
        elif not any(message.tool_results for message in self._taken):
            await self.ask([*earlier, as_sent])


def _is_as_loaded(message: ModelMessage, loaded: Message) -> bool:
    """Whether it surely has not changed, which is quicker to tell than by loading it again."""
    with suppress(MalformedError):
        return bool(loaded.native and loaded.native.body == to_plain(message))
    return False


def _load_one(message: ModelMessage) -> Message:
    try:
        return dialects.load(_DIALECT, [message])[0]
    except InvalidInputError:
        parts: Any = [
            replace(part, metadata=None) if isinstance(part, ToolReturnPart) else part
            for part in message.parts
        ]
    (loaded,) = dialects.load(_DIALECT, [replace(message, parts=parts)])
    # No model reads it, and the run's result still has it.
    log.warning("a tool's metadata is not plain data, so its result is stored without it")
    return loaded


def _load(messages: Sequence[ModelMessage]) -> list[Message]:
    """Each run's first request repeats the system prompt, which is split off to go first."""
    apart: list[ModelMessage] = []
    for message in messages:
        system: Any = [part for part in message.parts if isinstance(part, SystemPromptPart)]
        others: Any = [part for part in message.parts if not isinstance(part, SystemPromptPart)]
        if system and others:
            apart += [replace(message, parts=system), replace(message, parts=others)]
        else:
            apart.append(message)
    return list(map(_load_one, apart))


def _time_of(message: Message) -> object:
    """The agent's time for a message, which alone tells most messages apart."""
    native = message.native
    return native.body.get("timestamp") if native and native.dialect == _DIALECT else None


def _identity(message: Message) -> Hashable:
    if not (message.native and _time_of(message)):
        return message.id
    body = message.native.body
    calls = [call.id for call in message.tool_calls] + [r.call_id for r in message.tool_results]
    return message.role, body.get("run_id"), body["timestamp"], *calls
