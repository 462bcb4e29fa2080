"""The conversations in a file: chatkeep's own export, or messages in a dialect."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any, NamedTuple

from chatkeep import dialects
from chatkeep.dialects.recognise import recognise
from chatkeep.errors import ChatkeepError, InvalidInputError
from chatkeep.messages import Message
from chatkeep.store.backup import Backup
from chatkeep.store.ids import key_of
from chatkeep.transfer import lossless
from chatkeep.transfer.json_values import Value
from chatkeep.transfer.stores import backup_of, conversation_of

_OWNERS = ("memory", "session", "conversation", "thread", "chat")
# A spelling that went unnoticed would merge different people's messages into one memory.
_OWNER_KEYS = [key for o in _OWNERS for key in (f"{o}_id", f"{o}Id", f"{o.title()}Id")]


class Found(NamedTuple):
    """A conversation on its way in, or why it could not be read."""

    memory_id: str | None  # None if its source gives it no id
    place: str  # where it is in its source
    backup: Backup | None = None
    problem: str = ""

    @property
    def messages(self) -> list[Message]:
        """Its transcript, or else its window; empty if it has a problem."""
        return conversation_of(self.backup) if self.backup else []


def conversations_in(values: Iterable[Value], dialect: str | None) -> Iterator[Found]:
    """A record with `messages` is a conversation. So is an array of messages, or a file of them."""
    loose: list[Value] = []
    for array, group in groupby(values, lambda value: value.array):
        messages = [] if array else loose
        has_records = False
        for value in group:
            if _is_record(value.data):
                has_records = True
                yield _from_record(value, dialect)
            elif has_records and value.problem:
                yield Found(None, f"line {value.line}", problem=value.problem)
            else:
                messages.append(value)
        if has_records:  # so what else is here is no conversation, but a bad record
            yield from map(_stray, messages)
            messages.clear()
        elif array:
            yield from _from_messages(messages, dialect)
    yield from _from_messages(loose, dialect)


def _is_record(data: Any) -> bool:
    return isinstance(data, list) or (
        isinstance(data, dict) and ("messages" in data or lossless.MARK in data)
    )


def _stray(value: Value) -> Found:
    problem = value.problem or 'it has no "messages", as the records around it have'
    return Found(None, f"line {value.line}", problem=problem)


def _from_record(value: Value, dialect: str | None) -> Found:
    record = {"messages": value.data} if isinstance(value.data, list) else value.data
    key, place = None, f"line {value.line}"
    try:
        key = _id_in(record, ("id", *_OWNER_KEYS))
        if lossless.MARK in record:
            return Found(key, place, lossless.decode(record))
        items, system = record["messages"], record.get("system")
        if not isinstance(items, list):
            raise InvalidInputError('its "messages" is not a list')
        if system:  # as in a request to Anthropic
            items = [{"role": "system", "content": system}, *items]
        dialect = dialect or str(record.get("dialect") or _dialect_of(items))
        return Found(key, place, backup_of(dialects.load(dialect, items)))
    except ChatkeepError as error:
        return Found(key, place, problem=str(error))


def _from_messages(values: list[Value], dialect: str | None) -> Iterator[Found]:
    """Messages are one conversation, unless each says whose it is."""
    dialect = dialect or _dialect_of([value.data for value in values])
    # Pydantic AI's own field of this name need not be the same in all of a conversation.
    owner_keys = [k for k in _OWNER_KEYS if (k, dialect) != ("conversation_id", "pydantic_ai")]
    grouped: dict[str | None, list[Value]] = {}
    unreadable = []
    for value in values:
        try:
            if value.problem or not isinstance(value.data, dict):
                raise InvalidInputError(value.problem or "it is not a JSON object")
            key = _id_in(value.data, owner_keys)
        except ChatkeepError as error:
            unreadable.append(Found(None, f"line {value.line}", problem=str(error)))
        else:
            item = {name: field for name, field in value.data.items() if name not in owner_keys}
            grouped.setdefault(key, []).append(value._replace(data=item))
    if None in grouped and len(grouped) > 1:
        problem = "it does not say which conversation it is in, as other messages do"
        unreadable += [Found(None, f"line {v.line}", problem=problem) for v in grouped.pop(None)]
    yield from unreadable
    for key, members in grouped.items():
        if not unreadable:
            yield from _loaded(key, members, dialect)
        elif key is not None:
            problem = "left out, since the record that cannot be read may be a part of it"
            yield Found(key, unreadable[0].place, problem=problem)


def _loaded(key: str | None, values: list[Value], dialect: str) -> Iterator[Found]:
    messages: list[Message] = []
    for value in values:
        try:
            messages += dialects.load(dialect, [value.data])
        except ChatkeepError as error:
            problem = str(error).replace("messages[0]", "it", 1)
            yield Found(key, f"line {value.line}", problem=problem)
            return
    yield Found(key, f"line {values[0].line}", backup_of(messages))


def _id_in(record: dict[str, Any], names: Iterable[str]) -> str | None:
    return next((key_of(record[name]) for name in names if record.get(name) is not None), None)


def _dialect_of(items: list[Any]) -> str:
    recognised = (recognise(item) for item in items if isinstance(item, dict))
    return next(filter(None, recognised), "openai_chat")


def named(found: Iterable[Found], stem: str | None) -> Iterator[Found]:
    """Give a lone conversation with no id the file's name, and several that name and a number."""
    first: Found | None = None
    count = 0
    for each in found:
        if each.memory_id is not None:
            yield each
        elif not each.backup:
            count += 1  # mending a bad record must not renumber those after it
            yield each
        elif stem is None:
            yield each._replace(backup=None, problem="it has no id; give it one with --id")
        elif (count := count + 1) == 1:
            first = each
        else:
            yield each._replace(memory_id=f"{stem}-{count}")
    if first:
        yield first._replace(memory_id=stem if count == 1 else f"{stem}-1")


def only_one(found: Iterable[Found], key: str) -> Iterator[Found]:
    """The file's one conversation, under the id that the caller chose."""
    good: list[Found] = []
    bad: list[Found] = []
    for each in found:
        (good if each.backup else bad).append(each)
        if len(good) > 1:
            raise InvalidInputError(
                f"one id was given, but a second conversation begins at {each.place}"
            )
    return chain(bad, (each._replace(memory_id=key) for each in good))
