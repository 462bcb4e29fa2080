"""Conversations for the dialect tests: the data files, short spellings and damaged ones."""

import json
from pathlib import Path

from hypothesis import strategies as st

from chatkeep.dialects import NAMES, dump, load
from chatkeep.messages import Message
from chatkeep.parts import Audio, File, Image, Reasoning, Text, ToolCall, Video

DATA = Path(__file__).parents[1] / "data"
FILES = {
    f"{dialect}/{path.stem}": (dialect, path)
    for dialect in NAMES
    for folder in (DATA / "dialects" / dialect, DATA / dialect / "messages")
    for path in sorted(folder.glob("*.json"))
}
PROVIDERS = (*NAMES[:4], "ollama", "bedrock")
PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe"


def sample(name):
    """A data file's dialect and items."""
    dialect, path = FILES[name]
    return dialect, json.loads(path.read_text(encoding="utf-8"))


def loaded(name):
    return load(*sample(name))


def spelled(script):
    """Messages from a script such as `S U C:a,b T:a T:b A`. Each text is its word and position."""
    messages = []
    for position, word in enumerate(script.split()):
        letter, _, ids = word.partition(":")
        text = f"{letter}{position}"
        if letter == "C":
            calls = [ToolCall(call_id, "tool") for call_id in ids.split(",")]
            messages.append(Message.assistant(None, calls))
        elif letter == "T":
            messages.append(Message.tool(ids, text))
        else:
            make = {"S": Message.system, "U": Message.user, "A": Message.assistant}[letter]
            messages.append(make(text))
    return messages


def spoil(value):
    """Empty every container in plain data, as a careless caller might."""
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            spoil(inner)
    value.clear()


def as_native(dialect, messages):
    """The same conversation, as if it had been held in `dialect`."""
    return load(dialect, dump(dialect, messages))


def items_of(prompt):
    """The list of messages in a prompt of any dialect."""
    (items,) = (prompt[key] for key in ("messages", "input", "contents") if key in prompt)
    return items


_texts = st.sampled_from(["hello", "Åsa 你好", "", " \n"])
_ids = st.sampled_from(["a", "b", "c", "", "abcdefghi", "call|" + "x" * 75])
_media = st.sampled_from(
    [
        Image(PNG),
        Image(url="https://example.com/a.png"),
        Audio(b"RIFF\0\0\0\0WAVE"),
        Video(url="https://example.com/a.mp4"),
        File(b"%PDF-1.4"),
        File(b"notes", "text/plain"),
    ]
)
_reasoning = st.builds(
    Reasoning, _texts, st.sampled_from(["anthropic", "google", None]), st.just("c2lnbmVk")
)
_calls = st.builds(
    ToolCall,
    _ids,
    st.sampled_from(["weather", "book"]),
    st.sampled_from(["{}", '{"city": "Oslo"}', '{"cut', "", "[1]"]),
)
_content = st.lists(_texts.map(Text) | _media, max_size=2)
_messages = st.one_of(
    st.builds(Message.user, _texts),
    st.builds(Message.user, _content),
    st.builds(Message.assistant, st.lists(_texts.map(Text) | _reasoning, max_size=2)),
    st.builds(
        Message.assistant,
        st.lists(_texts.map(Text) | _reasoning, max_size=2),
        st.lists(_calls, min_size=1, max_size=3),
    ),
    st.builds(Message.tool, _ids, _texts, is_error=st.booleans()),
    st.builds(Message.tool, _ids, _content),
)


@st.composite
def _held_in_any_dialect(draw):
    messages = draw(st.lists(_messages, min_size=1, max_size=5))
    dialect = draw(st.none() | st.sampled_from(NAMES))
    return as_native(dialect, messages) if dialect else messages


@st.composite
def _cut_from_a_file(draw):
    messages = [m for m in loaded(draw(st.sampled_from(sorted(FILES)))) if m.role != "system"]
    start = draw(st.integers(0, len(messages)))
    return [m for m in messages[start : start + 6] if draw(st.integers(0, 4))]


@st.composite
def damaged(draw):
    """Windows that were cut, interleaved and abandoned, with empty parts and mixed dialects."""
    stretches = draw(st.lists(_held_in_any_dialect() | _cut_from_a_file(), min_size=1, max_size=3))
    messages = [message for stretch in stretches for message in stretch]
    messages.insert(draw(st.integers(0, len(messages))), Message.user("question"))
    opening = [Message.system("Be brief."), Message.summary("They met.")]
    return [message for message in opening if draw(st.booleans())] + messages
