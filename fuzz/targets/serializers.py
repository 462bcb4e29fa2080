"""`serializers.loads` behind a right checksum: `CorruptDataError`, or messages that are sound."""

from functools import cache
from typing import Any
from zlib import crc32

from chatkeep import CorruptDataError, Image, Message, Reasoning, ToolCall, dialects, serializers
from chatkeep.serializers.codec import Codec
from chatkeep.serializers.records import to_record
from fuzz.inputs import Choices, conversations

_STEPS = [b"", b"]", b"}", b"(", b"a", b"s", b"t", b"2", b"0", b"N", b"\x85", b"2\x86", b"\x94"]
_STEPS += [b"h\0", b"]h\0a", b"\x8c\x08messages", b"r\0\0\0\x10", b"\x96" + b"\x7f" * 8]


@cache
def _records() -> list[list[dict[str, Any]]]:
    own = [
        Message.summary("earlier", id="0"),
        Message.user(
            ["look", Image(b"\x89PNG", "image/png")], metadata={"n": [2**70, b"\0"]}, id="1"
        ),
        Message.assistant(Reasoning("hm", "anthropic", b"sig"), [ToolCall("c", "f")], id="2"),
        Message.tool("c", "done", is_error=True, id="3"),
    ]
    native = [dialects.load(dialect, items[:3]) for dialect, items in conversations()]
    fixed = {"id": "x", "at": "2025-01-01T00:00:00+00:00"}  # so that a finding can be replayed
    return [[to_record(m) | fixed for m in messages] for messages in [own] * len(native) + native]


def _pickle_program(choices: Choices) -> bytes:
    """Opcodes in long runs, which build what no pickler writes: deep, shared or huge values."""
    runs = (choices.pick(_STEPS) * choices.pick([1, 1, 2, 60, 500_000]) for _ in range(4))
    return b"\x80\x05})" + b"".join(runs) + choices.pick([b"Ns.", b"s.", b"."])


def run(data: bytes) -> None:
    choices = Choices(data)
    name = choices.pick(["json", "msgpack", "pickle"])
    payload = Codec(name).encode(choices.reshape({"messages": choices.pick(_records())}))
    if choices.below(2):
        payload = choices.garble(payload)
    elif name == "pickle" and choices.below(2):
        payload = _pickle_program(choices)
    header = b'{"chatkeep":1,"serializer":"%b","crc32":"%08x","data":' % (
        name.encode(),
        crc32(payload),
    )
    if choices.below(8) == 7:
        header = choices.garble(header)
    try:
        messages = serializers.loads(header + payload + b"}", name)
    except CorruptDataError:
        return
    again = serializers.loads(serializers.dumps(messages))
    assert again == messages
    assert [(m.id, m.created_at) for m in again] == [(m.id, m.created_at) for m in messages]
