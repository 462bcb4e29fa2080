"""A LangGraph turn on `ChatkeepSaver`, beside the official savers."""

import asyncio
import contextlib
from collections import defaultdict
from functools import partial
from itertools import product

from langchain_core.messages import HumanMessage

from benchmarks.contenders.graphs import asyncio_turn, config_of, random_text, reply, turn
from benchmarks.contenders.savers import OURS, THEIR_DELTA, THEIR_UNJOURNALED, THEIRS, Side
from benchmarks.contenders.scripted_agent import agent_on, agents_turn
from benchmarks.setting import Record
from chatkeep_conformance.compare.timing import Timing

BACKENDS = ("postgresql", "sqlite", "mongodb")
_TURNS_PER_ROUND = 4
# Timed turns make a thread longer, so more samples need more threads.
_SHORT_THREADS, _LONG_THREADS = 14, 3
_PROCESSES_PER_ROUND = 3


def checkpoints(setting):
    """A whole turn in a short and a long thread, warm and cold; and the bytes stored."""
    short, long, stored = (20, 300, 500) if setting.sizes.seconds_per_case else (2, 4, 6)
    rounds = setting.sizes.rounds
    for backend in (backend for backend in setting.backends if backend in BACKENDS):
        with setting.place(backend) as place:
            names = (OURS, THEIRS, THEIR_UNJOURNALED) if backend == "mongodb" else (OURS, THEIRS)
            sides = [Side(name, place) for name in names]
            yield from timed(sides, short, rounds, _SHORT_THREADS)
            yield from timed(sides, long, rounds, _LONG_THREADS)
            for turns in (short, long):
                yield from timed_in_new_processes(sides[:2], turns, rounds * _PROCESSES_PER_ROUND)
                yield from timed_under_asyncio(sides, turns, rounds)
                yield from timed_with_a_tool(sides, turns, rounds)
            for name in (OURS, THEIRS, THEIR_DELTA):
                yield weighed(Side(name, place), stored)


def timed(sides, turns, rounds, thread_count):
    """Interleaved turns on threads that are first filled, turn by turn.

    Each round starts with the first turn of a new saver that has just connected.
    """
    times, threads = defaultdict(list), [f"from {turns}, {n}" for n in range(thread_count)]
    # Of different lengths, since a first turn depends on how lately chatkeep has packed.
    for side, (number, thread) in product(sides, enumerate(threads)):
        side.fill(thread, turns + number % 7)
        side.settle()
    with contextlib.ExitStack() as stack:
        graphs = {side: stack.enter_context(side.graph()) for side in sides}
        for side, thread in _interleaved(sides, threads * rounds):
            with side.graph() as graph:
                times[f"{turns} turns, new saver", side].append(turn(graph, thread))
            times[f"{turns} turns", side] += _warm(partial(turn, graphs[side], thread))
    return _records(times)


def timed_in_new_processes(sides, turns, count):
    """Each turn in a process of its own: alone, and with Python's start, imports and connecting."""
    times, thread = defaultdict(list), f"processes, from {turns}"
    for side in sides:
        side.fill(thread, turns)
    for side, _ in _interleaved(sides, range(count)):
        first_turn, from_start = side.in_new_process(thread)
        times[f"{turns} turns, new process", side].append(first_turn)
        times[f"{turns} turns, from the process's start", side].append(from_start)
    return _records(times)


def timed_under_asyncio(sides, turns, rounds):
    """Warm turns with `ainvoke`, each side on its asyncio saver."""
    times, thread = defaultdict(list), f"asyncio, from {turns}"
    for side in sides:
        with side.graph() as graph:
            _seed(graph, thread, "reply", turns, lambda: [HumanMessage(random_text()), reply()])
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        try:
            graphs = {side: runner.run(side.asyncio_graph(stack)) for side in sides}
            for side, _ in _interleaved(sides, range(rounds)):
                seconds = _warm(lambda side=side: runner.run(asyncio_turn(graphs[side], thread)))
                times[f"{turns} turns, ainvoke", side] += seconds
        finally:
            runner.run(stack.aclose())
    return _records(times)


def timed_with_a_tool(sides, turns, rounds):
    """Warm turns of `create_agent`, each with a tool call and its result."""
    times, thread = defaultdict(list), f"agent, from {turns}"
    with contextlib.ExitStack() as stack:
        agents = {side: agent_on(side.saver(stack)) for side in sides}
        for agent in agents.values():
            _seed(agent, thread, "model", turns, agents_turn)
        for side, _ in _interleaved(sides, range(rounds)):
            times[f"{turns} turns, agent", side] += _warm(partial(turn, agents[side], thread))
    return _records(times)


def _interleaved(sides, rounds):
    for current in rounds:
        for side in sides:
            yield side, current
            side.settle()
        sides = sides[::-1]


def _warm(take_turn):
    take_turn()  # catches up with what another saver has stored
    return [take_turn() for _ in range(_TURNS_PER_ROUND)]


def _records(times):
    return [
        Record("checkpoints", side.backend, case, side.name, Timing.of(seconds), side.kind)
        for (case, side), seconds in times.items()
    ]


def _seed(graph, thread, node, turns, messages_of_turn):
    """Store the earlier turns in one step. Only a cold turn depends on how they came."""
    messages = [message for _ in range(turns) for message in messages_of_turn()]
    graph.update_state(config_of(thread), {"messages": messages}, node)


def weighed(side, turns):
    """What one thread adds to a new database."""
    before = side.stored_bytes()
    seconds = side.fill("weighed", turns)
    contender = f"{side.name}: {(side.stored_bytes() - before) / 1e6:.3g} MB stored"
    case = f"all of {turns} turns"
    return Record("checkpoints", side.backend, case, contender, Timing.of(seconds), side.kind)
