"""Which messages hold the words that are searched for."""

import unicodedata
from typing import Any

from chatkeep.dialects.registry import dialect_named
from chatkeep.parts import parts_from_plain, text_in
from chatkeep.store._engine import transcript
from chatkeep.store._engine.engine import Engine
from chatkeep.store._engine.moves import Record
from chatkeep.store._engine.state import State
from chatkeep.store.conversations import SearchHit


class Search:
    """A search for messages that hold all the words of a text, in any case and script."""

    def __init__(self, engine: Engine, text: str) -> None:
        self._engine = engine
        self.words = set(_folded(text).split())

    async def hits_in(self, key: str, state: State, limit: int) -> list[SearchHit]:
        """Up to `limit` hits in one conversation, newest first."""
        hits: list[SearchHit] = []
        pages = transcript.entries(self._engine, key, state, (0, state.end), True, self._is_hit)
        async for page in pages:
            hits += [SearchHit(key, message) for _, message in page if self._matches(message.text)]
            if len(hits) >= limit:
                break
        return hits[:limit]

    def _is_hit(self, record: Record) -> bool:
        slot, data = record
        return self._matches(self._engine.codec.decode(slot.serializer, data, _stored_text))

    def _matches(self, text: str) -> bool:
        return all(map(_folded(text).__contains__, self.words))


def _stored_text(record: dict[str, Any]) -> str:
    """The `text` of a stored message, without the cost of making the message.

    The record's bytes alone could not rule it out: a word may run on from one part into the next,
    and a dialect makes some text out of data.
    """
    if "dialect" in record:
        _, located = dialect_named(record["dialect"]).read(record["body"])
        return text_in([part for _, part in located])
    return text_in(parts_from_plain(record["parts"]))


def _folded(text: str) -> str:
    """Text with no regard to case or to how its characters are composed."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    # Turkish pairs its two i's otherwise than other languages do.
    return folded.replace("i\u0307", "i").replace("\u0131", "i")
