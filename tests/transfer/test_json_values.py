"""A file is read in pieces, whose edges must not show."""

import io
import json
import tracemalloc
from functools import partial

import pytest

from chatkeep.transfer import json_values, read_file

ODD = [-1234.5e20, float("-inf"), True, None, 'é😀"\\', {"a": [10**30, {"b": "c" * 40}]}]


def read(text, length, monkeypatch):
    monkeypatch.setattr(json_values, "PIECE_LENGTH", length)
    return list(json_values.values_in(iter(partial(io.StringIO(text).readline, length), "")))


@pytest.mark.parametrize("indent", [None, 2])
def test_values_and_problems_do_not_depend_on_where_a_piece_ends(indent, monkeypatch):
    text = json.dumps(ODD, indent=indent) + '\n{"next": 1}\n'
    assert [value.data for value in read(text, 3, monkeypatch)] == [*ODD, {"next": 1}]
    for at in range(len(text)):
        for damaged in (text, text[:at], f"{text[:at]}?{text[at + 1 :]}"):
            whole = read(damaged, len(text), monkeypatch)
            assert read(damaged, 2 + at % 30, monkeypatch) == whole


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("damage", [b"", b"?"])
def test_an_array_is_never_held_whole(indent, damage):
    message = {"role": "user", "content": "x" * 20_000}
    records = [{"id": number, "messages": [message]} for number in range(1000)]
    data = json.dumps(records, indent=indent).encode().replace(b'"id": 9,', b'"id": 9,' + damage)
    tracemalloc.start()
    try:
        count = sum(bool(found.backup) for found in read_file(io.BytesIO(data)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == (9 if damage else 1000)
    assert peak < len(data) / 4
