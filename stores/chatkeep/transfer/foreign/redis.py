"""The Redis keys of LangChain, the OpenAI Agents SDK and LangChain4j."""

import json
import re
from collections.abc import Iterator
from time import time
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chatkeep.drivers.redis.address import parse_address
from chatkeep.errors import ConfigError
from chatkeep.transfer.foreign.rows import TIMEOUT, Row

# langchain-community keeps a list under the first, and langchain-redis documents under the second.
_PREFIXES = {
    "langchain": ("message_store:", "chat:"),
    "openai-agents": ("agents:session",),
    "langchain4j": ("",),
}
_READ = {b"list": ("LRANGE", 0, -1), b"string": ("GET",), b"ReJSON-RL": ("JSON.GET",)}
_JAVA_CONVERSATION = re.compile(
    rb'\s*\[\s*\{.*"type"\s*:\s*"(?:SYSTEM|USER|AI|TOOL_EXECUTION_RESULT|CUSTOM)"', re.DOTALL
)


def rows(system: str, url: str, name: str | None) -> Iterator[Row]:
    """What is under the key prefix `name`."""
    address = parse_address(url, TIMEOUT)
    if address.topology:
        raise ConfigError("import from each primary in turn, by a plain redis:// URL")
    prefixes = _PREFIXES[system] if name is None else (name,)
    has_any = False
    settings: dict[str, Any] = {"socket_timeout": address.timeout, "retry": Retry(NoBackoff(), 1)}
    with Redis(*address.hosts[0], **settings | address.connection) as client:
        for prefix in prefixes:
            before, after = (f"{prefix}:", ":messages") if "agents" in system else (prefix, "")
            for memory_id, value, expiry in _values(client, before.encode(), after.encode()):
                # With no prefix, most keys may be other programs'. Under one, damage is reported.
                for row in _rows_of(system, memory_id, value, is_shared=not prefix):
                    has_any = True
                    yield row._replace(expires_at=expiry)
    if not has_any:
        tried = " or ".join(map(repr, prefixes))
        raise ConfigError(f"no conversation of {system} is under the key prefix {tried}")


def _values(client: Any, before: bytes, after: bytes) -> Iterator[tuple[bytes, Any, float | None]]:
    pattern = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", before) + b"*" + after
    seen: set[bytes] = set()  # a scan may give a key twice
    cursor = None
    while cursor != 0:
        cursor, page = client.scan(cursor or 0, pattern, 200)
        keys = [key for key in dict.fromkeys(page) if key not in seen]
        seen.update(keys)
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.type(key).pttl(key)
        replies, now = pipeline.execute(), time()
        for key, kind, left in zip(keys, replies[::2], replies[1::2], strict=True):
            if kind in _READ:
                command, *arguments = _READ[kind]
                if value := client.execute_command(command, key, *arguments):
                    memory_id = key[len(before) : len(key) - len(after)]
                    yield memory_id, value, now + left / 1000 if left >= 0 else None


def _rows_of(system: str, memory_id: bytes, value: Any, is_shared: bool) -> Iterator[Row]:
    if system == "langchain4j":
        if isinstance(value, bytes) and (not is_shared or _JAVA_CONVERSATION.match(value)):
            yield Row(memory_id, value)
    elif isinstance(value, list):
        in_order = reversed(value) if system == "langchain" else value
        yield from (Row(memory_id, item) for item in in_order)
    elif system == "langchain":
        yield from _from_document(value)


def _from_document(value: bytes) -> Iterator[Row]:
    """A message of langchain-redis, if that is what the value is."""
    try:
        document = json.loads(value)
        memory_id, at = document["session_id"], document["timestamp"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return
    message = json.dumps({name: document.get(name) for name in ("type", "data")})
    yield Row(memory_id, message, at, at)
