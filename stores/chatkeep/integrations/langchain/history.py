"""A `BaseChatMessageHistory`, for chains under `RunnableWithMessageHistory`."""

from collections.abc import Sequence

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage, messages_from_dict

from chatkeep.integrations.conversation import AnyStore, Conversation, Policies
from chatkeep.store.ids import MemoryId


class ChatkeepHistory(BaseChatMessageHistory):
    """One conversation. Cheap to make for each request."""

    def __init__(
        self,
        store: AnyStore,
        session_id: MemoryId,
        policy: Policies = None,
        *,
        history: bool = False,
    ) -> None:
        super().__init__()
        self._memory = Conversation(store, session_id, policy, "langchain", history)

    async def _sendable(self) -> list[BaseMessage]:
        prompt = await self._memory.past(await self._memory.stored())
        return messages_from_dict(prompt["messages"])

    @property
    def messages(self) -> list[BaseMessage]:
        """The window, fit to send. Assigning to it replaces the window."""
        return self._memory.run(self._sendable)

    @messages.setter
    def messages(self, messages: list[BaseMessage]) -> None:
        self._memory.run(self._memory.set, messages)

    async def aget_messages(self) -> list[BaseMessage]:
        return await self._memory.wait(self._sendable)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Add messages in one atomic write."""
        self._memory.run(self._memory.add, messages)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await self._memory.wait(self._memory.add, messages)

    def clear(self) -> None:
        """Erase the conversation, with its transcript."""
        self._memory.run(self._memory.clear)

    async def aclear(self) -> None:
        await self._memory.wait(self._memory.clear)
