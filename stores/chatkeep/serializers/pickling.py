"""The pickle serializer, which reads plain data and nothing else."""

import io
import pickle
from typing import Any, NoReturn

from chatkeep.serializers.base import Serializer

# The opcodes that plain data needs. The rest can name code to run, or crash the reader without any.
# These are followed by a fixed number of bytes.
_FIXED = {
    **dict.fromkeys(pickle.MARK + pickle.MEMOIZE + pickle.EMPTY_DICT + pickle.EMPTY_LIST, 0),
    **dict.fromkeys(pickle.SETITEM + pickle.SETITEMS + pickle.APPEND + pickle.APPENDS, 0),
    **dict.fromkeys(pickle.NONE + pickle.NEWTRUE + pickle.NEWFALSE, 0),
    **dict.fromkeys(pickle.PROTO + pickle.BINGET + pickle.BININT1, 1),
    **dict.fromkeys(pickle.BININT2, 2),
    **dict.fromkeys(pickle.BININT + pickle.LONG_BINGET, 4),
    **dict.fromkeys(pickle.BINFLOAT, 8),
}
# These, by a length of so many bytes, and then that many more.
_COUNTED = {
    **dict.fromkeys(pickle.SHORT_BINUNICODE + pickle.SHORT_BINBYTES + pickle.LONG1, 1),
    **dict.fromkeys(pickle.BINUNICODE + pickle.BINBYTES + pickle.LONG4, 4),
}
(_FRAME,), (_STOP,) = pickle.FRAME, pickle.STOP


def _without_frames(data: bytes) -> bytes:
    """The same pickle, if all its opcodes are plain.

    Frames go, so that an opcode across the end of one cannot be read otherwise than it is here.
    """
    pieces, start, at = [], 0, 0
    while (opcode := data[at]) != _STOP:
        at += 1
        if (size := _FIXED.get(opcode)) is not None:
            at += size
        elif size := _COUNTED.get(opcode):
            at += size + (data[at] if size == 1 else int.from_bytes(data[at : at + size], "little"))
        elif opcode == _FRAME:
            pieces.append(data[start : at - 1])
            start = at = at + 8
        else:
            raise pickle.UnpicklingError("the pickle holds more than plain data")
    return b"".join([*pieces, data[start : at + 1]])


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("the pickle names a class or function; none is allowed")


class PickleSerializer(Serializer):
    """Pickle of plain data. Reading loads no class and calls nothing."""

    name = "pickle"
    read_by_any_store = False

    def encode(self, record: dict[str, Any]) -> bytes:
        return pickle.dumps(record, protocol=5)

    def decode(self, data: bytes) -> dict[str, Any]:
        stream = io.BufferedReader(io.BytesIO(_without_frames(data)))  # it can be peeked into
        record: dict[str, Any] = _PlainUnpickler(stream).load()
        return record
