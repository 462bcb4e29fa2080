"""Other programs' files."""

import copy
import io
import json
import random
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from chatkeep import ChatMemory, InvalidInputError, LimitError, Message, Text, open_store
from chatkeep.transfer import export, import_file, read_file
from tests.dialects.sequence_rules import RULES

DATA = Path(__file__).parents[1] / "data" / "foreign"
START = datetime(2026, 1, 1, tzinfo=UTC)
APPS = ["chatgpt", "claude", "open_webui", "librechat"]
FORMATS = [*APPS, "sharegpt", "llamaindex", "langchain_js"]


def sample(name):
    return json.loads((DATA / f"{name}.json").read_bytes())


def stream(data):
    return io.BytesIO(json.dumps(data).encode())


def outline(messages):
    """Each message as its role and a word or text for each part."""

    def shown(part):
        if isinstance(part, Text):
            return part.text.strip()
        name = type(part).__name__
        return {
            "ToolCall": lambda: f"{part.name}{json.loads(part.arguments)}",
            "ToolResult": lambda: f"= {part.text}",
            "Reasoning": lambda: f"({part.text})",
        }.get(name, lambda: name)()

    return [(message.role, *map(shown, message.parts)) for message in messages]


def first_in(data):
    found = next(read_file(stream(data), memory_id="x"))
    return found.problem or outline(found.messages)


QUESTION, THOUGHT, NOON = "When is high tide?", "(Add six hours.)", ("assistant", "At noon.")
BRIEF, ENDING = ("system", "Be brief."), [("user", "And low?"), ("assistant", "At six.")]
EXPECTED = {
    "chatgpt": [
        ("user", "[Attachment: tides.pdf, not imported]", f"[Image, not imported]\n\n{QUESTION}"),
        ("assistant", THOUGHT, "python{'input': 'print(6 + 6)'}"),
        ("tool", "= 12"),
        ("assistant", "web_run{'q': 'tides'}"),
        ("tool", "= (the export has no result)"),
        ("assistant", "At noon in Tromsø."),
        *ENDING,
    ],
    "claude": [
        (
            "user",
            "[Attachment: tides.txt]\n12:00",
            "[Attachment: chart.png, not imported]",
            QUESTION,
        ),
        ("assistant", THOUGHT, "Let me draw it.", "artifacts{'content': '~~~'}"),
        *(("tool", "= OK"), NOON, *ENDING),
    ],
    "open_webui": [
        *(BRIEF, ("user", "Image", "[Attachment: tides.txt]\n12:00", QUESTION)),
        *(("assistant", THOUGHT, "tides{'port': 1}"), ("tool", "= 12"), NOON, *ENDING),
    ],
    "librechat": [
        *(BRIEF, ("user", "[Attachment: chart.png, not imported]", QUESTION)),
        *(("assistant", THOUGHT, "tides{'port': 1}"), ("tool", "= 12"), NOON, *ENDING),
        ("user", "Thanks"),
    ],
    "sharegpt": [
        *(BRIEF, ("user", QUESTION), ("assistant", "harbour_tides{'port': 1}"), ("tool", "= 12")),
        *(NOON, *ENDING),
    ],
    "llamaindex": [("user", QUESTION), NOON],
    "langchain_js": [("user", QUESTION), NOON],
}


@pytest.fixture
def store():
    with open_store("memory://") as store:
        yield store


def assert_fit_to_send(store):
    for key in list(store.memory_ids()):
        store.append_messages(key, [Message.user("And tomorrow?")])
        for dialect, check in RULES.items():
            check(ChatMemory(store, key, dialect=dialect).prompt())


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_what_was_said_and_prompts_that_are_fit_to_send(store, name):
    path = DATA / f"{name}.json"
    assert import_file(path, store).ok
    key = "ada/1" if name == "langchain_js" else "c1"
    assert outline(store.get_messages(key)) == EXPECTED[name]
    assert set(import_file(path, store).counts) <= {"unchanged", "gone"}
    assert not any("six hours" in str(ChatMemory(store, key, dialect=d).prompt()) for d in RULES)
    assert_fit_to_send(store)


@pytest.mark.parametrize("name", APPS)
def test_titles_times_owners_and_ids_come_too(store, name):
    import_file(DATA / f"{name}.json", store)
    memory = ChatMemory(store, "c1")
    info = memory.info()
    assert list(store.memory_ids()) == ["c1"]
    assert (info.title, info.owner) == ("Tides", None if name == "chatgpt" else "ada")
    seconds = [(time - START).total_seconds() for time in (info.created_at, info.updated_at)]
    assert seconds == ([10, 30] if name == "librechat" else [0, 60])
    assert memory.get("a2").created_at == START + timedelta(seconds=21)
    times = [message.created_at for message in memory.messages()]
    assert times == sorted(times)


def test_sessions_of_different_users_stay_apart(store):
    import_file(DATA / "langchain_js.json", store)
    owners = {key: ChatMemory(store, key).info().owner for key in store.memory_ids()}
    assert owners == {"ada/1": "ada", "bo/1": "bo", "2": None}
    assert ChatMemory(store, "ada/1").info().title == "Tides"


def test_a_later_export_extends_and_renames_an_earlier_one(store):
    [later] = sample("chatgpt")
    import_file(stream([later | {"current_node": "a1", "title": "New chat"}]), store, owner="ada")
    assert import_file(stream([later]), store, owner="ada").counts == {"updated": 1}
    [info] = store.conversations("ada").conversations
    assert (info.title, info.message_count) == ("Tides", len(EXPECTED["chatgpt"]))


def test_an_export_in_a_dialect_keeps_the_conversations_info(store):
    import_file(DATA / "langchain_js.json", store)
    export(store, file := io.BytesIO(), dialect="anthropic", owner="ada")
    with open_store("memory://") as other:
        import_file(io.BytesIO(file.getvalue()), other)
        assert other.conversations("ada") == store.conversations("ada")


def test_trees_that_are_odd_or_broken():
    [chat] = sample("chatgpt")
    nodes = chat["mapping"]
    backwards = chat | {"current_node": None, "mapping": dict(reversed(nodes.items()))}
    assert first_in(backwards)[-1] == ("assistant", "Another branch.")
    nodes["q2"]["parent"] = "lost"
    assert "'lost' is missing" in first_in(chat)
    nodes["q2"]["parent"] = "a2"
    assert "each other's parents" in first_in(chat)

    chat = sample("claude")[0]
    for message in chat["chat_messages"]:
        message["parent_message_uuid"] = None
    assert len(first_in(chat)) == len(EXPECTED["claude"]) + 1


@pytest.mark.parametrize("key", ["messages", "messagesTree"])
def test_librechats_nested_form(key):
    chat = sample("librechat")
    flat = chat.pop("messages")
    for message in flat:
        message["children"] = [m for m in flat if m["parentMessageId"] == message["messageId"]]
    assert first_in(chat | {key: flat[:1], "recursive": True}) == EXPECTED["librechat"]


def test_older_and_wrapped_layouts():
    assert first_in([sample("open_webui")[0]["chat"]]) == EXPECTED["open_webui"]
    assert first_in({"conversations": sample("chatgpt")}) == EXPECTED["chatgpt"]
    assert first_in({"conversation": [{"role": "user", "content": "x"}]}) == [("user", "x")]
    found = read_file(stream(json.dumps(sample("llamaindex"))))
    assert [each.memory_id for each in found] == ["c1", "c2"]


def test_empty_blocks_and_roles_in_another_case_lose_nothing():
    blocks = {"sender": "human", "text": "x", "content": [{"type": "text", "text": ""}]}
    assert first_in({"chat_messages": [blocks]}) == [("user", "x")]
    generic = {"type": "generic", "data": {"role": "Assistant", "content": "x"}}
    assert first_in({"": {"1": {"messages": [generic]}}}) == [("assistant", "x")]


def test_text_that_was_cut_badly_or_is_too_long_costs_no_conversation(store):
    turns = [{"from": "human", "value": "half \ud83d"}]
    import_file(stream({"id": 1, "title": "\ud83d" + "t" * 2000, "conversations": turns}), store)
    assert store.get_messages(1)[0].text == "half \ufffd"
    assert ChatMemory(store, 1).info().title == "\ufffd" + "t" * 999


def places_in(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


@pytest.mark.parametrize("name", FORMATS)
def test_any_odd_field_is_reported_or_gives_a_fit_prompt(name):
    chance, original = random.Random(name), sample(name)
    for _ in range(40):
        data = copy.deepcopy(original)
        node, key = chance.choice(list(places_in(data)))
        node[key] = chance.choice([None, None, "", " ", "x", 7, True, [], [None], {}, [{}], 1e300])
        with open_store("memory://") as store:
            import_file(stream(data), store)
            assert_fit_to_send(store)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_a_zip_file_and_its_folder(tmp_path):
    [chat] = sample("chatgpt")
    members = {
        "conversations-000.json": json.dumps([chat]),
        "conversations-001.json": json.dumps([chat | {"conversation_id": "c2"}]),
        "shared_conversations.json": "[{}]",
        "chat.html": "<html>",
    }
    for name, content in members.items():
        (tmp_path / name).write_text(content)
    nested = {f"export/{name}": content for name, content in members.items()}
    (tmp_path / "a.zip").write_bytes(zipped(nested | {"__MACOSX/._conversations.json": "\0"}))
    for file in tmp_path, tmp_path / "a.zip", io.BytesIO(zipped(members)):
        found = [(each.memory_id, outline(each.messages)) for each in read_file(file)]
        assert found == [(key, EXPECTED["chatgpt"]) for key in ("c1", "c2")]


def test_a_zip_file_that_cannot_be_read_says_why(monkeypatch):
    whole = zipped({"conversations.json": json.dumps(sample("claude"))})
    for data, cause in (
        (whole[:-30], "damaged or cut short"),
        (whole[:80] + bytes(40) + whole[120:], "damaged or cut short"),
        (zipped({"photo.png": ""}), "no conversations.json; .*ChatGPT"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            list(read_file(io.BytesIO(data)))
    monkeypatch.setattr("chatkeep.transfer.archives._ALWAYS_EXPANDED_BYTES", 1000)
    with pytest.raises(LimitError, match="expands over 200 times"):
        list(read_file(io.BytesIO(zipped({"conversations.json": " " * 200_000}))))


@pytest.mark.parametrize(
    "content",
    [b"Dear diary,\nhello", b'{"name": "app"}', b'[{"a": 1}, {"a": 2}]', b"a,b\n1,2", b"%PDF\xff"],
)
def test_an_unknown_file_is_told_what_can_be_read(content):
    [found] = read_file(io.BytesIO(content))
    assert all(name in found.problem for name in ("CSV", "ChatGPT", "LibreChat", "ShareGPT"))


def test_a_result_goes_to_the_oldest_open_call_of_its_tool():
    calls = [{"type": "tool_use", "name": name} for name in "abac"]
    results = [{"type": "tool_result", "name": name, "content": name} for name in "bzaa"]
    reply = {"sender": "assistant", "content": calls + results}
    [found] = read_file(stream({"uuid": "id", "chat_messages": [reply]}))
    answered = [(r.call_id[-1], r.text) for m in found.messages for r in m.tool_results]
    assert answered == [("2", "b"), ("1", "z"), ("3", "a"), ("4", "a")]
