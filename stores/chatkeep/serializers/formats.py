"""The JSON and MessagePack serializers."""

from base64 import b64decode
from typing import Any

import msgspec

from chatkeep.serializers.base import Serializer

_Path = list[str | int]


class JsonSerializer(Serializer):
    """JSON. Bytes are base64, with their paths listed apart, so no data can pass for a tag."""

    name = "json"
    encode_without_bytes = msgspec.json.Encoder().encode
    _decode = msgspec.json.Decoder(dict[str, Any]).decode

    def encode(self, record: dict[str, Any]) -> bytes:
        if paths := _paths_to_bytes(record):
            record["$bytes"] = paths
        return self.encode_without_bytes(record)

    def decode(self, data: bytes) -> dict[str, Any]:
        record = self._decode(data)
        for *parents, last in record.pop("$bytes", ()):
            holder: Any = record
            for step in parents:
                holder = holder[step]
            holder[last] = b64decode(holder[last], validate=True)
        return record


def _paths_to_bytes(container: Any) -> list[_Path]:
    paths: list[_Path] = []
    for key, value in container.items() if type(container) is dict else enumerate(container):
        kind = type(value)
        if kind is bytes:
            paths.append([key])
        elif (kind is dict or kind is list) and value and (nested := _paths_to_bytes(value)):
            paths += ([key, *path] for path in nested)
    return paths


_WIDE_INTEGER = 1


def _wrap_wide_integers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _wrap_wide_integers(item) for key, item in value.items()}
    if type(value) is list:
        return [_wrap_wide_integers(item) for item in value]
    if type(value) is int and value.bit_length() > 63:
        size = value.bit_length() // 8 + 1
        return msgspec.msgpack.Ext(_WIDE_INTEGER, value.to_bytes(size, signed=True))
    return value


def _unwrap_wide_integer(code: int, data: memoryview) -> int:
    if code != _WIDE_INTEGER:
        raise ValueError(f"unknown msgpack extension {code}")
    return int.from_bytes(data, signed=True)


class MsgpackSerializer(Serializer):
    """MessagePack, with one extension type for integers wider than 64 bits."""

    name = "msgpack"
    _encode = msgspec.msgpack.Encoder().encode
    _decode = msgspec.msgpack.Decoder(dict[str, Any], ext_hook=_unwrap_wide_integer).decode

    def encode(self, record: dict[str, Any]) -> bytes:
        try:
            return self._encode(record)
        except OverflowError:
            return self._encode(_wrap_wide_integers(record))

    def decode(self, data: bytes) -> dict[str, Any]:
        return self._decode(data)
