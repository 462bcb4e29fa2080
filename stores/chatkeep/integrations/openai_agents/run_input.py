"""The history that the runner is given for a run, and the SDK's limit on it."""

from copy import deepcopy
from typing import Any

from agents import SessionSettings
from agents.models.fake_id import FAKE_RESPONSES_ID

from chatkeep import Message, dialects
from chatkeep.integrations.run import Run

Item = dict[str, Any]

DIALECT = "openai_responses"
_INSTRUCTIONS = ("system", "developer")


class InputLimit(int):
    """A limit on a run's input, unlike those with which the runner checks what it wrote."""


class _Settings(SessionSettings):
    def resolve(self, override: SessionSettings | dict[str, Any] | None) -> SessionSettings:
        return for_input(SessionSettings(limit=self.limit).resolve(override))


def for_input(settings: SessionSettings | None) -> SessionSettings:
    """The settings, with a limit that can be told from any other."""
    marked = _Settings()
    if settings and settings.limit is not None:
        marked.limit = InputLimit(settings.limit)
    return marked


async def history_of(run: Run, limit: int | None) -> list[Item]:
    """The window, fit to send, in at most `limit` items."""
    items: list[Item] = await run.history("input")
    added = _as_added(run.turn.stored)
    # The runner drops a step that has no result at all, unless its input brings the results.
    if (waiting := _open_calls(added)) and _open_calls(items[:-waiting]) == waiting:
        del items[-waiting:]
    # The runner needs its placeholder ids to rebuild a Chat Completions reply.
    placeholders = [at for at, own in enumerate(added) if own.get("id") == FAKE_RESPONSES_ID]
    if placeholders and list(map(_outline, items)) == list(map(_outline, added)):
        for at in placeholders:
            items[at] = deepcopy(added[at])
    return _whole_turns(items, limit)


def _as_added(window: list[Message]) -> list[Item]:
    """The window's items, unrepaired. They may be read-only."""
    bodies: list[Item] = [m.native.body for m in window if m.native and m.native.dialect == DIALECT]
    return bodies if len(bodies) == len(window) else dialects.dump(DIALECT, window)


def _outline(item: Item) -> tuple[object, object]:
    return item.get("role"), item.get("call_id")


def _open_calls(items: list[Item]) -> int:
    """How many function calls end the items."""
    kinds = (item.get("type") for item in reversed(items))
    return next((at for at, kind in enumerate(kinds) if kind != "function_call"), len(items))


def _whole_turns(items: list[Item], limit: int | None) -> list[Item]:
    """The instructions and as many of the newest turns as fit in `limit` items."""
    if limit is None or len(items) <= limit:
        return items
    pinned = [item for item in items if item.get("role") in _INSTRUCTIONS][: max(limit, 0)]
    starts = range(len(items) - limit + len(pinned), len(items))
    start = next((at for at in starts if items[at].get("role") == "user"), len(items))
    return pinned + items[start:]
