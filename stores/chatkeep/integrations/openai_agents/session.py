"""The session. The runner names its run in each call; other callers do not."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from agents import (
    RunContextWrapper,
    SessionSettings,
    TResponseInputItem,
)
from agents.memory import coerce_session_settings, resolve_session_limit

from chatkeep import ConfigError, MemoryId, Message, dialects
from chatkeep.integrations.conversation import AnyStore, Conversation, Policies
from chatkeep.integrations.matching import (
    index_of_call,
    is_answer,
    is_question,
    last_index,
    rest_of_turn,
)
from chatkeep.integrations.openai_agents.run_input import (
    DIALECT,
    InputLimit,
    Item,
    for_input,
    history_of,
)
from chatkeep.integrations.run import Run

Method = TypeVar("Method", bound=Callable[..., Any])


class _AgentRun(Run):
    awaits_input = False

    async def take(self, messages: list[Message]) -> None:
        """Take what the runner adds: first the run's input, then each step."""
        is_input, self.awaits_input = self.awaits_input, False
        if is_input and messages and messages[-1].role != "assistant":
            await self.ask(messages)
            if messages[-1].tool_results:  # a tool has run
                await self.add()
        else:
            await self.add(messages)

    async def take_resumed(self, messages: list[Message], run_input: Sequence[Any]) -> None:
        """Take the first step of a run that began elsewhere, and may have stored its question."""
        window = self.turn.stored
        results = [result.call_id for message in messages for result in message.tool_results]
        earlier_calls = [each for each in results if index_of_call(messages, each) is None]
        question = _question_in(run_input)
        at = index_of_call(window, earlier_calls[0]) if earlier_calls else None
        if at is None and question:
            at = last_index(window, lambda m: is_question(m) and m.parts == question[-1].parts)
            if at is not None and is_answer(rest_of_turn(window, at)[-1]):
                at = None  # the same words, in an older turn
        if at is not None:
            self.resume(rest_of_turn(window, at)[-1])
        elif earlier_calls:
            await self.restore(question)
        else:
            await self.ask(question)
        await self.add(messages)


def _question_in(run_input: Sequence[Any]) -> list[Message]:
    """The user's messages that end a run's input."""
    others = (at for at, item in enumerate(run_input, 1) if item.get("role") != "user")
    return dialects.load(DIALECT, run_input[max(others, default=0) :])


def _signed(method: Method) -> Method:
    """The runner asks for the methods' signatures some 20 times a run, so each is made once."""
    vars(method)["__signature__"] = inspect.signature(method)
    return method


class ChatkeepSession:
    """Pass it as `Runner.run(agent, question, session=...)`. Cheap to make for each request.

    A run's question is stored with its first step, so a run that fails before that leaves nothing.
    Any method may raise `OwnerError`, or the store's errors.

    Args:
        store: A sync or asyncio store.
        session_id: The memory's id.
        policy: Decides what leaves the window.
        history: Keep evicted messages in a transcript.
        owner: Whose conversation it is.
        session_settings: The SDK's own settings.

    Raises:
        ConfigError: The store or the policy is not valid.
        InvalidInputError: The id or the owner is not valid.
    """

    def __init__(
        self,
        store: AnyStore,
        session_id: MemoryId,
        policy: Policies = None,
        *,
        history: bool = False,
        owner: MemoryId | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self._conversation = Conversation(store, session_id, policy, DIALECT, history, owner)
        self._runs: WeakKeyDictionary[RunContextWrapper[Any], _AgentRun] = WeakKeyDictionary()
        self.session_id = str(session_id)
        self.session_settings: SessionSettings | None = for_input(
            coerce_session_settings(session_settings) if session_settings else None
        )

    @_signed
    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> list[TResponseInputItem]:
        """Return the window, fit to send.

        Args:
            limit: Return this many of the last items instead, exactly as they were added.
            wrapper: The context of the run that asks, which only the runner gives.
        """
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is None or isinstance(limit, InputLimit):
            items = await self._conversation.wait(self._begin, limit, wrapper)
        else:
            items = await self._conversation.wait(self._last_items, limit, wrapper)
        return cast("list[TResponseInputItem]", items)

    @_signed
    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """Add items in one atomic write.

        Args:
            items: Items of OpenAI's Responses.
            wrapper: The context of the run that adds them, which only the runner gives.

        Raises:
            ConfigError: The items come encrypted from an `EncryptedSession`.
            InvalidInputError: One of them is not such an item.
            WindowOverflowError: A run's question could never be sent within a token budget.
        """
        if any(isinstance(item, dict) and "__enc__" in item for item in items):
            raise ConfigError(
                "an EncryptedSession hides the roles and calls that a window needs; use the "
                "ChatkeepSession alone, and give open_store the encryption_keys option"
            )
        conversation, messages = self._conversation, dialects.load(DIALECT, items)
        run = None if wrapper is None else self._runs.get(wrapper)
        is_held = run and run.awaits_input and all(map(is_question, messages))  # not yet written
        await (conversation.wait if is_held else conversation.finish)(self._add, messages, wrapper)

    @_signed
    async def pop_item(
        self, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> TResponseInputItem | None:
        """Remove and return the last item. A message of another dialect goes whole."""
        return cast("TResponseInputItem | None", await self._conversation.wait(self._pop, wrapper))

    @_signed
    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Erase the conversation, with its transcript."""
        await self._conversation.wait(self._conversation.memory.clear)

    async def take_back(self) -> None:
        """Remove the unanswered question that this object stored last, and nothing else.

        Only a session that is wrapped in another needs this, after a run that failed.
        """
        await self._conversation.wait(self._conversation.take_back)

    async def _begin(self, limit: int | None, wrapper: RunContextWrapper[Any] | None) -> list[Item]:
        run = await _AgentRun.read(self._conversation)
        if wrapper is not None:
            run.awaits_input = True
            self._runs[wrapper] = run
        return await history_of(run, limit)

    async def _store_question(self, wrapper: RunContextWrapper[Any] | None) -> None:
        """For a runner that is about to check or undo what it has added."""
        if wrapper is not None and (run := self._runs.get(wrapper)):
            await run.add()

    async def _last_items(self, limit: int, wrapper: RunContextWrapper[Any] | None) -> list[Item]:
        await self._store_question(wrapper)
        items = await self._conversation.items()
        return items[-limit:] if limit > 0 else []

    async def _add(self, messages: list[Message], wrapper: RunContextWrapper[Any] | None) -> None:
        if wrapper is not None and (run := self._runs.get(wrapper)):
            await run.take(messages)
        elif wrapper is None or not messages or is_question(messages[0]):
            await self._conversation.add(messages)
        else:
            run = await _AgentRun.read(self._conversation)
            await run.take_resumed(messages, wrapper.turn_input)
            self._runs[wrapper] = run

    async def _pop(self, wrapper: RunContextWrapper[Any] | None) -> Item | None:
        await self._store_question(wrapper)
        while message := await self._conversation.memory.pop():
            if items := dialects.dump(DIALECT, [message]):
                return items[-1]
        return None
