"""The graph that the savers are timed on, and its turns."""

from random import Random
from time import perf_counter
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages

_TEXT_BYTES = 250  # of a question, and of a reply
# Not seeded, or each new process would repeat the last one's texts, which chatkeep stores once.
_random = Random()


def _add_batches(messages, batches):
    return add_messages(messages or [], [message for batch in batches for message in batch])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_add_batches, snapshot_frequency=100)]


def one_node(delta):
    """A graph that replies at once, still to be compiled."""
    builder = StateGraph(DeltaState if delta else MessagesState)
    builder.add_node("reply", lambda _: {"messages": [reply()]})
    return builder.add_edge(START, "reply")


def turn(graph, thread):
    started = perf_counter()
    graph.invoke({"messages": [HumanMessage(random_text())]}, config_of(thread))
    return perf_counter() - started


async def asyncio_turn(graph, thread):
    started = perf_counter()
    await graph.ainvoke({"messages": [HumanMessage(random_text())]}, config_of(thread))
    return perf_counter() - started


def config_of(thread):
    return {"configurable": {"thread_id": thread}}


def random_text():
    """Random words, which compress less than prose does."""
    return "".join(_random.choices("abcdefghijklmnopqrstuvwxyz     ", k=_TEXT_BYTES))


def reply():
    return AIMessage(random_text())
