"""A tokenizer of four words and an ONNX model that looks each up in a table, made in a folder."""

import json
import struct

WORDS = ["[UNK]", "cat", "dog", "fish"]
TABLE = [[1, 1, 1], [2, 0, 0], [0, 2, 0], [0, 0, 2]]
TOKENIZER = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 9},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[UNK]",
    },
    "added_tokens": [],
    "normalizer": None,
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": None,
    "decoder": None,
    "model": {
        "type": "WordPiece",
        "vocab": {word: at for at, word in enumerate(WORDS)},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    },
}


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _proto(*fields):
    """A protobuf message from (field number, integer or bytes) pairs."""
    return b"".join(
        _varint(tag << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(tag << 3 | 2) + _varint(len(value)) + value
        for tag, value in fields
    )


def write_model(folder, input_name=b"input_ids"):
    floats, integers = 1, 7
    numbers = struct.pack("<12f", *(number for row in TABLE for number in row))
    graph = _proto(
        (1, _proto((1, b"table"), (1, input_name), (2, b"states"), (4, b"Gather"))),
        (2, b"tiny"),
        (5, _proto((1, 4), (1, 3), (2, floats), (8, b"table"), (9, numbers))),
        (11, _proto((1, input_name), (2, _proto((1, _proto((1, integers))))))),
        (12, _proto((1, b"states"), (2, _proto((1, _proto((1, floats))))))),
    )
    (folder / "model.onnx").write_bytes(_proto((1, 8), (7, graph), (8, _proto((2, 13)))))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER, indent=1))
    return folder
