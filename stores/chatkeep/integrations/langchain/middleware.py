"""Middleware that gives a LangChain agent its memory.

A reply is stored at the next hook, not at once, since other middleware may still edit or redact it.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from chatkeep.errors import ConfigError
from chatkeep.integrations.conversation import AnyStore, Conversation, Policies, opener
from chatkeep.integrations.langchain.graph_state import SAVED, marks, save, with_window
from chatkeep.store.ids import MemoryId


class ChatkeepState(AgentState[Any]):
    """An agent's state, with a mark for each of its messages that has been stored."""

    chatkeep_saved: NotRequired[Annotated[Sequence[str], PrivateStateAttr]]


def _thread_id(config: RunnableConfig) -> MemoryId:
    thread_id: MemoryId | None = config.get("configurable", {}).get("thread_id")
    if thread_id is None:
        raise ConfigError(
            "ChatkeepMiddleware needs to know whose conversation this is: "
            "pass config={'configurable': {'thread_id': ...}}"
        )
    return thread_id


class ChatkeepMiddleware(AgentMiddleware[ChatkeepState, Any, Any]):
    """Stores an agent's messages, and sends the model the window. List it first.

    The memory's id is the `thread_id`, or what `memory_id` makes of the run's config.
    """

    state_schema = ChatkeepState

    def __init__(
        self,
        store: AnyStore,
        policy: Policies = None,
        *,
        history: bool = False,
        memory_id: Callable[[RunnableConfig], MemoryId] = _thread_id,
    ) -> None:
        if not callable(memory_id):
            raise ConfigError("memory_id must be a function of the run's config")
        self._open = opener(store, policy, "langchain", history)
        self._memory_id = memory_id

    def _conversation(self) -> Conversation:
        return self._open(self._memory_id(get_config()))

    def wrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], ModelResponse[Any]],
    ) -> ExtendedModelResponse[Any]:
        memory = self._conversation()
        return _marking(request, handler(memory.run(with_window, memory, request)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        memory = self._conversation()
        return _marking(request, await handler(await memory.wait(with_window, memory, request)))

    def after_agent(self, state: ChatkeepState, runtime: Runtime[Any]) -> dict[str, Any]:
        memory = self._conversation()
        memory.run(save, memory, state)
        return {SAVED: marks(state["messages"])}

    async def aafter_agent(self, state: ChatkeepState, runtime: Runtime[Any]) -> dict[str, Any]:
        memory = self._conversation()
        await memory.wait(save, memory, state)
        return {SAVED: marks(state["messages"])}


def _marking(
    request: ModelRequest[Any], response: ModelResponse[Any]
) -> ExtendedModelResponse[Any]:
    saved = dict.fromkeys(marks([*request.state["messages"], *request.messages]))
    return ExtendedModelResponse(response, Command(update={SAVED: list(saved)}))
