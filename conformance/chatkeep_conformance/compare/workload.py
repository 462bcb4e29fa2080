"""Conversations to measure with, and the unit of work: one turn, as a web handler takes it."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from chatkeep import ChatMemory, ChatMemoryStore, MessageWindow, Policy

WINDOW = MessageWindow(20)

_WORDS = (  # noqa: SIM905 - easier to read as prose
    "the a of to and in is it you that for on with can this be are or if not your we what when "
    "order train ticket station morning evening refund invoice account weather garden recipe "
    "meeting report budget holiday library answer question number delivery address problem "
    "would should could change check book cancel explain compare suggest remember arrive leave "
    "early later cheaper direct simple usually perhaps because before after between tomorrow"
).split()


@dataclass(frozen=True)
class Turn:
    """What is added before the prompt is built, and what is added after."""

    asked: Sequence[Any]
    answered: Sequence[Any]
    dialect: str = "openai_chat"


@dataclass(frozen=True)
class Workload:
    """Conversations to replay."""

    name: str
    conversations: Sequence[Sequence[Turn]]

    @property
    def messages(self) -> int:
        """How many messages it adds in all."""
        return sum(len(items_of(turns)) for turns in self.conversations)


def invented_turns(seed: int = 0) -> Iterator[Turn]:
    """Endless turns of a 20-word question and a 100-word reply."""
    choose = random.Random(seed).choices
    while True:
        question = {"role": "user", "content": " ".join(choose(_WORDS, k=20))}
        reply = {"role": "assistant", "content": " ".join(choose(_WORDS, k=100))}
        yield Turn([question], [reply])


def built_in_workload(turns: int = 500) -> Workload:
    """Up to ten invented conversations that share `turns` turns."""
    count = min(10, turns)
    shares = [len(range(first, turns, count)) for first in range(count)]
    return Workload(
        "built-in: 20-word questions, 100-word replies",
        [list(islice(invented_turns(seed), share)) for seed, share in enumerate(shares)],
    )


def items_of(turns: Sequence[Turn]) -> list[Any]:
    """The turns' messages, in order."""
    return [item for turn in turns for item in (*turn.asked, *turn.answered)]


def take_turn(
    store: ChatMemoryStore, memory_id: str, turn: Turn, policy: Policy = WINDOW
) -> dict[str, Any]:
    """Add the question, build the prompt, add the reply, and return the prompt."""
    memory = ChatMemory(store, memory_id, policy, dialect=turn.dialect, history=True)
    memory.add(*turn.asked)
    prompt = memory.prompt(pending="interrupt")
    memory.add(*turn.answered)
    return prompt
