"""SDK objects as plain data. No SDK is imported: an object's own class says what it is."""

import os
import sys
from collections import deque
from functools import lru_cache
from typing import Any

import msgspec

from chatkeep.dialects.fields import MalformedError, as_text


def to_plain(value: Any) -> Any:
    """The data that the object's SDK would store or send, or NotImplemented."""
    try:
        return _dump(value)
    except (TypeError, ValueError, RecursionError) as error:
        # Pydantic's own message may quote the content, so it stays in the cause.
        raise MalformedError(
            f"its {type(value).__name__} holds a value that cannot be turned into plain data"
        ) from error


def _json_form(value: Any) -> Any:
    """A value as JSON would hold it, but with bytes as they are. What has no such form stays."""
    if value is None or isinstance(value, str | int | float | bytes | bytearray):
        return value
    if isinstance(value, dict):
        plain = {as_text(_json_form(key)): _json_form(item) for key, item in value.items()}
        if len(plain) < len(value):
            raise ValueError("two keys of a dict are the same as text")
        return plain
    if isinstance(value, list | tuple | set | frozenset | deque):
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
def _ancestry(kind: type) -> tuple[set[tuple[str, str]], set[str]]:
    """The package and name of each class that `kind` derives from, and the packages alone."""
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    return classes, {package for package, _ in classes}


def _dump(value: Any) -> Any:
    kind: type = type(value)
    classes, packages = _ancestry(kind)
    if ("pydantic_ai", "ModelRequest") in classes or ("pydantic_ai", "ModelResponse") in classes:
        adapter = sys.modules["pydantic_ai.messages"].ModelMessagesTypeAdapter
        return adapter.dump_python([value], mode="json")[0]
    if ("pydantic", "AnyUrl") in classes:
        return str(value)
    if ("pydantic", "BaseModel") not in classes:
        return NotImplemented
    if ("langchain_core", "BaseMessage") in classes:
        return {"type": value.type, "data": _json_form(value.model_dump())}
    if ("llama_index", "ChatResponse") in classes:
        return value.message
    if "llama_index" in packages:
        return value.model_dump(mode="json")
    if "google" in packages:
        return value.model_dump(mode="json", exclude_none=True, exclude={"parsed"})
    plain = value.model_dump(
        mode="json",
        by_alias=True,
        exclude_unset=True,
        exclude=getattr(value, "__api_exclude__", None),
        warnings=False,
    )
    if isinstance(plain, dict):
        # Some SDKs give these a default, so they count as unset.
        for key in ("role", "type"):
            if key not in plain and isinstance(label := vars(value).get(key), str):
                plain[key] = label
    return plain
