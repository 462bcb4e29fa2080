"""The dialects by name. Each module is imported on first use."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from chatkeep.errors import ConfigError

if TYPE_CHECKING:
    from chatkeep.dialects.base import Dialect

NAMES = (
    "openai_chat",
    "openai_responses",
    "anthropic",
    "gemini",
    "langchain",
    "llamaindex",
    "pydantic_ai",
    "langchain4j",
)


def require(name: str) -> None:
    """Raise `ConfigError` unless `name` is a dialect."""
    if name not in NAMES:
        from difflib import get_close_matches

        nearest = get_close_matches(str(name).lower(), NAMES, n=1)
        advice = f" (did you mean {nearest[0]!r}?)" if nearest else ""
        raise ConfigError(f"unknown dialect {name!r}{advice}; use one of {', '.join(NAMES)}")


def dialect_named(name: str) -> "Dialect":
    """The dialect called `name`."""
    require(name)
    return _imported(name)


@cache
def _imported(name: str) -> "Dialect":
    dialect: Dialect = import_module(f"chatkeep.dialects.{name}").DIALECT
    return dialect
