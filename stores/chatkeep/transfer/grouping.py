"""Telling which rows of a file, each one message, belong to the same conversation."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from chatkeep.errors import InvalidInputError
from chatkeep.store.ids import key_of

Row = dict[str, Any]

# Field names are compared in lower case, without punctuation: sessionId is session_id.
_CONVERSATION_FIELDS = ("memoryid", "sessionid", "conversationid", "threadid", "chatid")
_PERSON = re.compile(
    r"(user|owner|customer|account|client|tenant|member|visitor|person)(id|uuid|name|email)?"
    r"|uid|email"
)
# What may differ between the messages of one conversation. Any other field may name its owner.
_MESSAGE_FIELD = re.compile(
    r"role|content|text|name|id|messageid|parentid|type|object|model|status|refusal|weight|prefix"
    r"|reasoning(content)?|toolcallid|toolname|(stop|finish)(reason|sequence)|systemfingerprint"
    r"|(created|updated)(at)?|timestamp|time|date|index|position|seq(uence)?|turn|\w*tokens"
    r"|uuid|message|createtime|(sent|inserted)at|datetime|toolcalls"
)
# Objects that hold what was said or done, where a `user_id` is no more than a tool's argument.
_PAYLOADS = ("content", "arguments", "output", "action", "function_call", "audio", "usage")
# People write rows in these by hand or from a table. Other dialects have many fields of their own.
PLAIN_DIALECTS = ("openai_chat", "anthropic", "gemini")


@lru_cache(1024)
def normalised(name: str) -> str:
    """A field's name as it is compared."""
    return re.sub(r"[\W_]", "", name.lower())


def columns(row: Row, wanted: Sequence[str]) -> list[str]:
    """The row's own names for those of the `wanted` fields that it has, in that order."""
    return list(_columns(tuple(row), tuple(wanted)))


@lru_cache(256)  # a table's rows have the same names
def _columns(names: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[str, ...]:
    found = [name for name in names if normalised(name) in wanted]
    return tuple(sorted(found, key=lambda name: wanted.index(normalised(name))))


def only_value(rows: Sequence[Row], wanted: Sequence[str]) -> Any:
    """What the first of the `wanted` fields holds, if all rows that have it agree."""
    names = {name: None for row in rows for name in row}
    for each in wanted:
        cells = (row[name] for name in columns(names, [each]) for row in rows if name in row)
        if values := {str(cell) for cell in cells if type(cell) in (str, int) and cell != ""}:
            return values.pop() if len(values) == 1 else None
    return None


def conversation_fields(row: Row, dialect: str = "") -> list[str]:
    """The row's fields that name its conversation, the one that counts first."""
    wanted = [*_CONVERSATION_FIELDS]
    if dialect == "pydantic_ai":  # its own field of this name can change within a conversation
        wanted.remove("conversationid")
    return columns(row, wanted)


def first_id(row: Row, names: Sequence[str]) -> str | None:
    """The first of the fields that has a value, as a memory id."""
    return next((key_of(row[name]) for name in names if row.get(name) is not None), None)


def split_off_id(row: Row, dialect: str, group_by: Sequence[str] | None) -> tuple[str | None, Row]:
    """The id of the row's conversation, if it gives one, and the message that is left."""
    names = conversation_fields(row, dialect)
    key = first_id(row, names) if group_by is None else _grouped_id(row, group_by)
    return key, {name: row[name] for name in row if name not in (*names, *(group_by or ()))}


def _grouped_id(row: Row, names: Sequence[str]) -> str | None:
    fields = {**dict(_fields(row)), **row}
    if missing := [name for name in names if fields.get(name) is None]:
        raise InvalidInputError(f"it has no {missing[0]!r} to be grouped by")
    return joined_id([key_of(fields[name]) for name in names])


def joined_id(parts: list[str]) -> str | None:
    """One memory id for several values."""
    if len(parts) > 1:  # or ("a/b", "c") and ("a", "b/c") would be one conversation
        parts = [part.replace("%", "%25").replace("/", "%2F") for part in parts]
    return "/".join(parts) or None


def field_that_divides(rows: Sequence[Row], dialect: str, *, said_to_be_one: bool) -> str | None:
    """A field whose values suggest that the rows are more than one conversation.

    Where the file or the user has said that they are one, only a person's field counts.
    """
    values: dict[str, tuple[str, set[Any]]] = {}
    for row in rows:
        for name, value in _fields(row):
            values.setdefault(normalised(name), (name, set()))[1].add(value)
    doubts_all = not said_to_be_one and dialect in PLAIN_DIALECTS
    for whole, (name, seen) in values.items():
        last = normalised(name.rpartition(".")[2])
        if len(seen) < 2:
            continue
        if _PERSON.fullmatch(whole) or _PERSON.fullmatch(last):
            return name
        if whole in _CONVERSATION_FIELDS:  # only Pydantic AI's own is still in a row
            continue
        if not said_to_be_one and {whole, last} & {*_CONVERSATION_FIELDS}:
            return name
        if doubts_all and not (_MESSAGE_FIELD.fullmatch(last) and _is_unique(name, seen, rows)):
            return name
    return None


def names_several(rows: Sequence[Row], dialect: str) -> bool:
    """Whether the rows name more than one conversation or person."""
    ids = {str(row[name]) for row in rows for name in conversation_fields(row, dialect)[:1]}
    return len(ids) > 1 or bool(field_that_divides(rows, dialect, said_to_be_one=True))


def _is_unique(name: str, seen: set[Any], rows: Sequence[Row]) -> bool:
    """False for an `id` that rows share, since that is no message's own."""
    return normalised(name) not in ("id", "uuid") or len(seen) == sum(
        row.get(name) is not None for row in rows
    )


def _fields(row: Row) -> Iterator[tuple[str, str | int]]:
    """The values that could be ids, with those one level down named as in `metadata.user_id`."""
    for name, value in row.items():
        if type(value) in (str, int):
            yield name, value
        elif isinstance(value, dict) and name not in _PAYLOADS:
            yield from ((f"{name}.{k}", v) for k, v in value.items() if type(v) in (str, int))
