"""A `BaseChatMessageHistory`, for chains under `RunnableWithMessageHistory`."""

from collections.abc import Sequence
from typing import NamedTuple

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage, HumanMessage, messages_from_dict
from langchain_core.runnables.config import var_child_runnable_config

from chatkeep import MemoryId
from chatkeep.integrations.conversation import AnyStore, Conversation, Policies
from chatkeep.integrations.langchain.messages import DIALECT, load
from chatkeep.integrations.run import Run


class _Read(NamedTuple):
    run: Run
    messages: list[BaseMessage]


class ChatkeepHistory(BaseChatMessageHistory):
    """One conversation. Make one for each request, which is cheap.

    Any method may raise `OwnerError`, or the store's errors.

    Args:
        store: A sync or asyncio store. The sync methods need a sync one.
        session_id: The memory's id.
        policy: Decides what leaves the window.
        history: Keep evicted messages in a transcript.
        owner: Whose conversation it is.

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
    ) -> None:
        super().__init__()
        self._conversation = Conversation(store, session_id, policy, DIALECT, history, owner)
        # A chain reads before its model call. It may read again after it, to count how many of
        # its input's messages were history. Both reads are kept, as the count may be out of date.
        self._reads: list[_Read] = []

    def _is_in_chain(self) -> bool:
        config = var_child_runnable_config.get() or {}
        return (config.get("configurable") or {}).get("message_history") is self

    async def _read(self) -> list[BaseMessage]:
        run = await Run.read(self._conversation)
        messages = messages_from_dict(await run.history())
        if self._is_in_chain():
            if self._reads:  # a count that is too high would cut the question off
                messages = _newest_turns(messages, len(self._reads[-1].messages))
            self._reads = [*self._reads[-1:], _Read(run, list(messages))]
        return messages

    async def _add(self, messages: Sequence[BaseMessage]) -> None:
        reads, self._reads = self._reads, []
        if not (reads and self._is_in_chain()):
            await self._conversation.add(map(load, messages))
            return
        first, last = reads[0], reads[-1]
        # A count that was too low has left the end of the history in front of the question.
        old = first.messages[len(last.messages) :]
        if old and list(messages[: len(old)]) == old:
            await first.run.add(list(map(load, messages[len(old) :])))
        else:
            await last.run.add(list(map(load, messages)))

    @property
    def messages(self) -> list[BaseMessage]:
        """The window, fit to send. Assigning to it replaces the window."""
        return self._conversation.run(self._read)

    @messages.setter
    def messages(self, messages: list[BaseMessage]) -> None:
        self._conversation.run(self._conversation.memory.set, list(map(load, messages)))

    async def aget_messages(self) -> list[BaseMessage]:
        """See `messages`."""
        return await self._conversation.wait(self._read)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Add messages in one atomic write.

        Raises:
            InvalidInputError: One of them holds content that cannot be stored.
        """
        self._conversation.run(self._add, messages)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        """See `add_messages`."""
        await self._conversation.wait(self._add, messages)

    def clear(self) -> None:
        """Erase the conversation, with its transcript."""
        self._conversation.run(self._conversation.memory.clear)

    async def aclear(self) -> None:
        """See `clear`."""
        await self._conversation.wait(self._conversation.memory.clear)


def _newest_turns(messages: list[BaseMessage], most: int) -> list[BaseMessage]:
    if len(messages) <= most:
        return messages
    starts = range(len(messages) - most, len(messages))
    return next((messages[at:] for at in starts if isinstance(messages[at], HumanMessage)), [])
