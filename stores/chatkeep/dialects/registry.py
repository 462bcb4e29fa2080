"""The dialects by name. Each module is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

from chatkeep.plugins import unknown_name

if TYPE_CHECKING:
    from chatkeep.dialects.base import Dialect

DialectName = Literal[
    "openai_chat",
    "openai_responses",
    "anthropic",
    "gemini",
    "langchain",
    "llamaindex",
    "pydantic_ai",
    "langchain4j",
    "ollama",
    "bedrock",
    "openai_chat:kimi",
    "openai_responses:stateless",
]
_WITH_VARIANTS: tuple[str, ...] = get_args(DialectName)
NAMES = tuple(name for name in _WITH_VARIANTS if ":" not in name)
_imported: dict[str, "Dialect"] = {}


def require(name: str) -> None:
    """Raise `ConfigError` unless `name` is a dialect, or a variant of one."""
    if name not in _WITH_VARIANTS:
        raise unknown_name("dialect", name, _WITH_VARIANTS)


def base_name(name: str) -> str:
    """A dialect's name without its variant, which bears only on prompts."""
    require(name)
    return name.partition(":")[0]


def dialect_named(name: str) -> "Dialect":
    """The dialect called `name`."""
    if type(name) is str and name in _imported:
        return _imported[name]
    require(name)
    module = import_module(f"chatkeep.dialects.{name if name in NAMES else 'variants'}")
    return _imported.setdefault(name, module.DIALECT if name in NAMES else module.VARIANTS[name])
