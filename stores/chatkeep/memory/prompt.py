"""A window as the keyword arguments of a provider's call."""

from collections.abc import Sequence
from typing import Any

from chatkeep.dialects import dump
from chatkeep.messages import Message


def build_prompt(
    messages: Sequence[Message],
    dialect: str,
    *,
    pending: str = "raise",
    cut: int = 0,
    strict: bool = False,
) -> dict[str, Any]:
    """The window as keyword arguments."""
    return {"messages": dump(dialect, messages)}
