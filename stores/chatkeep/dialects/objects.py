"""SDK objects as plain data. No SDK is imported: an object's own class says what it is."""

import os
import sys
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter, methodcaller
from typing import Any

import msgspec

from chatkeep.dialects.fields import MalformedError, as_text

_SCALARS = (str, type(None), int, float, bytes, bytearray)
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def to_plain(value: Any) -> Any:
    """The data that the object's SDK would store or send, or NotImplemented."""
    kind: type = type(value)
    try:
        return _dumper_of(kind)(value)
    except (TypeError, ValueError, RecursionError) as error:
        # Pydantic's own message may quote the content, so it stays in the cause.
        raise MalformedError(
            f"its {kind.__name__} holds a value that cannot be turned into plain data"
        ) from error


def _json_form(value: Any) -> Any:
    """A value as JSON would hold it, but with bytes as they are. What has no such form stays."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, dict):
        plain = {
            key if type(key) is str else as_text(_json_form(key)): _json_form(item)
            for key, item in value.items()
        }
        if len(plain) < len(value):
            raise ValueError("two keys of a dict are the same as text")
        return plain
    if isinstance(value, _COLLECTIONS):
        return [_json_form(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):  # scores and embeddings
        return _json_form(value.tolist())
    try:
        return _json_form(msgspec.to_builtins(value, builtin_types=(bytes, bytearray)))
    except TypeError:
        return value


@lru_cache(maxsize=256)
def _dumper_of(kind: type) -> Callable[[Any], Any]:
    """The function that dumps objects of this class."""
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    packages = {package for package, _ in classes}
    if classes & {("pydantic_ai", "ModelRequest"), ("pydantic_ai", "ModelResponse")}:
        adapter = sys.modules["pydantic_ai.messages"].ModelMessagesTypeAdapter
        return lambda value: adapter.dump_python([value], mode="json")[0]
    if ("pydantic", "AnyUrl") in classes:
        return str
    if ("pydantic", "BaseModel") not in classes:
        return lambda _: NotImplemented
    if ("langchain_core", "BaseMessage") in classes:
        return lambda value: {"type": value.type, "data": _json_form(value.model_dump())}
    if ("llama_index", "ChatResponse") in classes:
        return attrgetter("message")
    if "llama_index" in packages:
        return methodcaller("model_dump", mode="json")
    if "google" in packages:
        return methodcaller("model_dump", mode="json", exclude_none=True, exclude={"parsed"})
    return _request_dumper(kind)


def _request_dumper(model: type) -> Callable[[Any], Any]:
    """Dumps a pydantic model as the OpenAI and Anthropic SDKs send it: only what was set."""
    # Asking an instance for an attribute that it lacks costs more than dumping it.
    has_exclusions = hasattr(model, "__api_exclude__")

    def dump(value: Any) -> Any:
        exclude = value.__api_exclude__ if has_exclusions else None
        plain = value.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False
        )
        if isinstance(plain, dict):
            # Some SDKs give these a default, so they count as unset.
            fields = value.__dict__
            for key in ("role", "type"):
                if key in fields and key not in plain and isinstance(fields[key], str):
                    plain[key] = fields[key]
        return plain

    return dump
