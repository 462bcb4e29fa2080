"""A window as the keyword arguments of a provider's call."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from chatkeep import dialects
from chatkeep.dialects.fields import Item
from chatkeep.dialects.rendering import Entry
from chatkeep.errors import InvalidInputError
from chatkeep.memory.prompt.cache_markers import limit_markers
from chatkeep.memory.prompt.many_images import within_image_limits
from chatkeep.memory.prompt.render import Writer, writer_for
from chatkeep.memory.prompt.steps import written
from chatkeep.memory.prompt.thinking import checked_cut, has_thought, note_prompt
from chatkeep.messages import Message
from chatkeep.values import thaw


def build_prompt(
    messages: Sequence[Message],
    dialect: str,
    *,
    pending: str = "raise",
    cut: int = 0,
    strict: bool = False,
) -> dict[str, Any]:
    """The window, fit to send, as fresh plain data.

    The first `cut` messages predate the last cut, so their Anthropic thinking is left out,
    unless the prompt that it answered is known to have had the same prefix.
    `strict` gives the form for Mistral and for chat templates.
    """
    dialects.require(dialect)
    if pending not in ("raise", "interrupt"):
        raise InvalidInputError(f"pending must be 'raise' or 'interrupt', not {pending!r}")
    writer = writer_for(dialect, bool(strict))
    target = writer.target
    if target.limits_image_count:
        messages, cut = within_image_limits(messages, cut)
    if target.reaches_claude and has_thought(messages):
        cut = checked_cut(messages, cut, strict)
    arguments = call_arguments(writer, *written(messages, writer, pending == "raise", cut))
    if target.reaches_claude:
        note_prompt(messages, cut, strict)
    return arguments


def call_arguments(writer: Writer, system: list[Entry], sent: list[Entry]) -> dict[str, Any]:
    """The arguments that hold copies of these entries' items."""
    if writer.strict:
        writer.finish(system, sent)
    standing, has_markers = _copied(system) if system else ([], False)
    items, has_other_markers = _copied(sent)
    if has_markers or has_other_markers:
        limit_markers(standing, _marked(sent, items))
    return writer.target.call_arguments(standing, items)


def _copied(entries: list[Entry]) -> tuple[list[Item], bool]:
    """Copies of the entries' items, and whether any has a cache marker."""
    items, has_markers = [], False
    for entry in entries:
        items += entry.items
        if entry.has_markers:
            has_markers = True
    return thaw(items), has_markers


def _marked(entries: list[Entry], copies: list[Item]) -> list[Item]:
    """The copies of those entries' items that have cache markers."""
    marked, left = list[Item](), iter(copies)
    for entry in entries:
        own = [*islice(left, len(entry.items))]
        if entry.has_markers:
            marked += own
    return marked
