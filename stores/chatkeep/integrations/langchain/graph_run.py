"""One run of an agent as a turn, kept in step with the graph's messages."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
)

from chatkeep import Message
from chatkeep.integrations.conversation import Conversation
from chatkeep.integrations.langchain.graph_state import (
    PROGRESS,
    RUN,
    marks,
    saved_ids,
    split,
    without_restated,
)
from chatkeep.integrations.langchain.messages import graph_id, identity, load
from chatkeep.integrations.matching import (
    after_newest_stored,
    is_question,
    last_index,
    rest_of_turn,
    with_id,
    without_standing_prompt,
)
from chatkeep.integrations.run import Run

State = Mapping[str, Any]


class GraphRun(Run):
    """The turn of the run in progress."""

    brings_history = False  # whether earlier turns are held back with the question
    _taken: frozenset[str | None] = frozenset()  # the ids of the state's messages that it has had

    @classmethod
    async def following(
        cls, conversation: Conversation, state: State, messages: Sequence[BaseMessage]
    ) -> "GraphRun":
        """The state's run, or a new one, once it has taken what is new among `messages`."""
        run = run_in(state)
        saved = saved_ids(state)
        if run is None:
            run = await cls.read(conversation)
            progress = state.get(PROGRESS, {})
            # If the run has only just begun, a question that is marked is an earlier run's.
            await run._join(messages, saved, progress.get("is_stored", "asked" in progress))
        else:
            await run._add_replies(messages, saved | run._taken)
        run._taken = frozenset(message.id for message in messages)
        return run

    async def _join(
        self, messages: Sequence[BaseMessage], saved: set[str | None], was_stored: bool
    ) -> None:
        """Find the turn that the messages end on, or begin it."""
        questions = [at for at, m in enumerate(messages) if isinstance(m, HumanMessage)]
        # A question that was edited is not marked, wherever it stands.
        unmarked = [at for at in questions if messages[at].id not in saved]
        at = (unmarked or questions or [-1])[-1]
        replies = messages[at + 1 :]
        if at < 0:
            await self.ask(_load_unmarked(messages, saved))
            return
        if await self._go_on(messages[at], replies, saved):
            return
        if messages[at].id in saved:  # it is not stored yet, or left the store during a pause
            start = at
            while start and isinstance(messages[start - 1], HumanMessage):
                start -= 1
            question = list(map(load, messages[start : at + 1]))
            request_id = _digest(*marks(messages[start : at + 1]))
            await (self.restore if was_stored else self.ask)(question, request_id)
            saved = set()
        else:
            late_prompts = [m for m in replies if isinstance(m, SystemMessage)]
            await self._begin([*messages[: at + 1], *late_prompts], saved)
            saved = saved | {message.id for message in late_prompts}
        if any(message.id not in saved for message in replies):
            await self.store_question()
            await self._add_replies(replies, saved)

    async def _go_on(
        self, question: BaseMessage, replies: Sequence[BaseMessage], saved: set[str | None]
    ) -> bool:
        """If the question is in the window, go on with its turn from where the state is."""
        window = self.turn.stored
        at = last_index(
            window, lambda m: graph_id(m) == question.id and identity(m) == identity(load(question))
        )
        if at is None:
            return False
        turn, in_state = rest_of_turn(window, at), {message.id for message in replies}
        self.resume(turn[last_index(turn, lambda message: graph_id(message) in in_state) or 0])
        await self._add_replies(replies, saved | in_state.intersection(map(graph_id, turn)))
        return True

    async def _begin(self, messages: Sequence[BaseMessage], saved: set[str | None]) -> None:
        """Hold back a new question, with whatever comes before it that the store has never had."""
        # A run that was abandoned may have left a step. It is kept only beside its question.
        asked = [at for at, m in enumerate(messages) if isinstance(m, HumanMessage)]
        if earlier := [at for at in asked if messages[at].id in saved]:
            end = next((at for at in asked if at > earlier[-1]), len(messages))
            left = [m for m in messages[earlier[-1] + 1 : end] if not isinstance(m, SystemMessage)]
            if any(message.id not in saved for message in left):
                await self._go_on(messages[earlier[-1]], left, saved)
                saved = saved | {message.id for message in left}
        window = self.turn.stored
        # A cached reply comes with the id that it had before, so only the unmarked end is searched.
        start = max((at for at, m in enumerate(window, 1) if graph_id(m) in saved), default=0)
        given = _load_unmarked(messages, saved)
        ids = set(map(graph_id, given))
        new = after_newest_stored(
            given, [m for m in window[start:] if graph_id(m) in ids], identity
        )
        self.brings_history = any(message.role == "assistant" for message in new)
        await self.ask(without_standing_prompt(new, window))

    async def _add_replies(self, messages: Sequence[BaseMessage], skip: set[str | None]) -> None:
        """Add messages under ids that every task and process works out alike, so each once."""
        question = [m.id for m in self.turn.question if is_question(m)][-1:]
        new, step = [], None
        for message in messages:
            step = message.id if isinstance(message, AIMessage) else step
            if message.id not in skip:
                is_result = isinstance(message, ToolMessage)
                name = getattr(message, "tool_call_id", None) if is_result else message.id
                new.append(with_id(load(message), _digest(*question, step, name)))
        if new := without_standing_prompt(new, self.turn.stored):
            await self.add(new)

    async def store_question(self) -> None:
        """Store the question, so that tasks that run at once, or later, can join its turn."""
        if not self.holds_question:
            return
        await self.add()
        if not self.is_cleared and (newest := self._newest_stored()):
            self.resume(newest)

    def _newest_stored(self) -> Message | None:
        """The last message of the turn, if the window has it."""
        window, own = self.turn.stored, {m.id for m in [*self.turn.question, *self.turn.replies]}
        at = last_index(window, lambda message: message.id in own)
        return None if at is None else window[at]

    async def add_alongside(self, messages: Sequence[BaseMessage]) -> None:
        """Add one tool's part of a step, while other tasks may add theirs."""
        if not self.is_cleared and (newest := self._newest_stored()):
            other = GraphRun(self.conversation, self.turn.resume(newest.id))
            await other._add_replies(messages, set(self._taken))


class RunReference(str):
    """Keeps a run in a graph's state. Whatever serialises the state sees only empty text."""

    run: GraphRun | None = None

    def __deepcopy__(self, memo: object) -> "RunReference":
        return self

    def __reduce__(self) -> tuple[type[str], tuple[()]]:
        return str, ()


def reference_to(run: GraphRun) -> RunReference:
    """What the state keeps of a run."""
    reference = RunReference()
    reference.run = run
    return reference


def run_in(state: State) -> GraphRun | None:
    """The state's run, if it began in this process and has not paused."""
    return getattr(state.get(RUN), "run", None)


async def with_window(
    conversation: Conversation, request: ModelRequest[Any]
) -> tuple[GraphRun, ModelRequest[Any]]:
    """Take what is new, and return the request with the window as its messages."""
    before, own, after = split(request)
    run = await GraphRun.following(conversation, request.state, own)
    window = messages_from_dict((await run.prompt())["messages"])
    if request.system_message and window and _says_the_same(window[0], request.system_message):
        del window[0]
    messages: list[Any] = [*before, *window, *after]
    return run, request.override(messages=messages)


async def store_tool(conversation: Conversation, state: State, results: list[ToolMessage]) -> None:
    """Store a step that has begun to run, with one tool's results."""
    messages = [*without_restated(state["messages"], state), *results]
    step = next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)
    if (run := run_in(state)) and step and len(step.tool_calls) > 1:
        await run.add_alongside(messages)
    else:
        await GraphRun.following(conversation, state, messages)


async def store_end(conversation: Conversation, state: State) -> None:
    """Store the messages with which a run ended."""
    messages = without_restated(state["messages"], state)
    if run_in(state) or not saved_ids(state).issuperset(message.id for message in messages):
        await (await GraphRun.following(conversation, state, messages)).add()


def _load_unmarked(messages: Sequence[BaseMessage], saved: set[str | None]) -> list[Message]:
    return [load(message) for message in messages if message.id not in saved]


def _digest(*names: str | None) -> str:
    return sha256(ascii(names).encode()).hexdigest()[:24]


def _says_the_same(message: BaseMessage, instructions: SystemMessage) -> bool:
    return isinstance(message, SystemMessage) and message.text == instructions.text
