"""Graphs that need no model, and a way to compare what two savers hold."""

import operator
import zlib
from random import Random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt


def _add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages or [], batch)
    return messages


class Plain(TypedDict):
    messages: Annotated[list, add_messages]
    notes: Annotated[list, operator.add]
    draft: dict


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(_add_batches, snapshot_frequency=7)]
    notes: Annotated[list, operator.add]
    draft: dict


class Transcribed(TypedDict):
    messages: Annotated[list, TranscriptChannel]
    notes: Annotated[list, operator.add]
    draft: dict


STATES = [Plain, Delta, Transcribed]


def text(seed, length=300):
    """Text that does not compress, so that a second copy of it shows in a size."""
    return Random(seed).randbytes(length // 2).hex()


def config(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def chat(saver, state=Plain, length=300):
    """Answers each question. One that says "ask" waits for approval first."""

    def answer(values):
        question = values["messages"][-1].content
        approval = interrupt("May I?") if question == "ask" else ""
        return {"messages": [AIMessage(approval + text(question, length))]}

    builder = StateGraph(state).add_node("answer", answer).add_edge(START, "answer")
    return builder.compile(checkpointer=saver)


def talk(graph, turns, thread_id="t", length=300, **options):
    for turn in turns:
        question = HumanMessage(text(turn, length))
        graph.invoke({"messages": [question]}, config(thread_id), **options)


def said(graph, thread_id="t"):
    messages = graph.get_state(config(thread_id)).values.get("messages", [])
    return [message.content for message in messages]


def transcript_of(turns, length=300):
    """What `talk` to a `chat` comes to."""
    return [said for t in turns for said in (text(t, length), text(text(t, length), length))]


def stored_bytes(store, thread_id="t"):
    return sum(map(len, store.records(thread_id).items().values()))


def put(saver, parent=None, metadata=None, **values):
    checkpoint = empty_checkpoint()
    versions = dict.fromkeys(values, checkpoint["id"])
    checkpoint |= {"channel_values": values, "channel_versions": versions}
    return saver.put(parent or config(checkpoint_ns=""), checkpoint, metadata or {}, versions)


def values_at(saver, at):
    return saver.get(at)["channel_values"]


def everything_stored(store, thread_id="t"):
    """The thread's records, with those that are compressed opened up."""
    records = store.records(thread_id).items().items()
    return b"".join(
        zlib.decompress(data[1:]) if "/chunk/" not in name and data[:1] == b"z" else data
        for name, data in records
    )
