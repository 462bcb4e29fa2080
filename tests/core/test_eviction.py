import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from msgspec.structs import replace

from chatkeep import (
    ChatMemory,
    ConfigError,
    Message,
    MessageWindow,
    Policy,
    TimeWindow,
    TokenWindow,
    ToolCall,
    TurnWindow,
    WindowOverflowError,
    dialects,
    estimate_tokens,
    open_store,
)
from tests.core.support import add_each, chat, script

TRACES = Path(__file__).parents[1] / "data" / "langchain4j" / "traces.jsonl"
LONG_LOOP = "U " + " ".join(f"C({n}) T({n})" for n in range(20))


@pytest.mark.parametrize(
    ("added", "limit", "window"),
    [
        *[("U1 C(a) T(a) A U2", limit, "U2") for limit in (1, 2, 4)],
        ("U1 C(a) T(a) A U2", 3, "U1 A U2"),
        ("U1 C(a) T(a) A U2", 5, "U1 C(a) T(a) A U2"),
        ("U C(a) T(a) A", 2, "U A"),
        ("U1 A1 U2 C(a) T(a) A2 U3", 6, "U2 C(a) T(a) A2 U3"),
        ("U1 A1 U2 A2 U3", 4, "U2 A2 U3"),
        ("S1 U1 A S2 U2", 9, "S2 U1 A U2"),
        ("S1 U1 A S2 U2 S2", 9, "S2 U1 A U2"),
        *[("S " + "U0 A0 " * 9 + "U A", limit, "S U A") for limit in (1, 2, 3)],
        ("U1 A U2 U3", 9, "U1 A U2 U3"),
        ("U A U A", 9, "U A U A"),
        (LONG_LOOP, 5, "U C(18) T(18) C(19) T(19)"),
        ("U C(a,b,c) T(a) T(b) T(c)", 2, "U C(a,b,c) T(a) T(b) T(c)"),
        ("A1 A2 U A3", 3, "U A3"),
        ("A1 A2 A3", 2, "A2 A3"),
        # A late result leaves with its call, and one without a call costs no step its place.
        ("U1 C(a) U2 T(a) A", 4, "U2 A"),
        ("U C(a) T(x)", 2, "U C(a) T(x)"),
        ("U C(a) C(b) T(a) T(b)", 4, "U C(b) T(b)"),
        # Reused and empty ids.
        ("U C(a) T(a) C(a) T(a) A", 4, "U C(a) T(a) A"),
        ("U C(,) T() T() C() T()", 5, "U C() T()"),
    ],
)
def test_window(any_store, added, limit, window):
    memory = add_each(ChatMemory(any_store, "id", MessageWindow(limit)), added)
    assert script(memory.messages()) == window
    assert any_store.get_messages("id") == memory.messages()


def test_window_is_the_same_on_every_backend(url):
    turns = " ".join(f"U{n} C(a,b) T(a) T(b) A{n}" for n in range(6))
    with open_store(url) as store:
        add_each(ChatMemory(store, "id", MessageWindow(15)), turns)
    with open_store(url) as store:
        assert script(store.get_messages("id")) == turns[turns.index("U3") :]


def test_adjacent_system_messages_are_one_prompt(any_store):
    memory = ChatMemory(any_store, "id", MessageWindow(3))
    memory.add(*chat("S1 S2 U1 A1"))
    first = memory.messages()[0]
    memory.add(*chat("S1 S2 U2"))
    assert script(memory.messages()) == "S1 S2 U2"
    assert memory.messages()[0].id == first.id
    memory.add(*chat("S3"))
    assert script(memory.messages()) == "S3 U2"


def test_reading_applies_the_policy_and_never_writes(any_store):
    any_store.update_messages("id", chat("U1 A1 S U2 A2"))
    assert script(ChatMemory(any_store, "id", MessageWindow(3)).messages()) == "S U2 A2"
    assert script(any_store.get_messages("id")) == "U1 A1 S U2 A2"


def test_set_replaces_under_the_policy(any_store):
    memory = add_each(ChatMemory(any_store, "id", MessageWindow(3)), "U0 A0")
    memory.set(chat("U1 A1 S1 U2 S2 A2"))
    assert script(any_store.get_messages("id")) == "S2 U2 A2"
    memory.set([])
    assert memory.messages() == []


def test_keep_makes_cuts_rare(store):
    memory = ChatMemory(store, "id", MessageWindow(20, keep=10))
    firsts = []
    for turn in range(100):
        memory.add(*chat(f"U{turn} A{turn}"))
        firsts.append(memory.messages()[0].text)
        assert len(memory.messages()) <= 20
    assert sum(before != after for before, after in pairwise(firsts)) == 15


def test_keep_does_not_cut_a_turn_that_fits(store):
    memory = ChatMemory(store, "id", MessageWindow(5, keep=2))
    add_each(memory, "U1 A1 U2 C(a) T(a) A2")
    assert script(memory.messages()) == "U2 C(a) T(a) A2"


def test_limit_by_memory_id(store):
    policy = MessageWindow(lambda memory_id: {1: 2, 2: 4, 3: 0}[memory_id])
    assert script(add_each(ChatMemory(store, 1, policy), "U1 A1 U2 A2").messages()) == "U2 A2"
    assert len(add_each(ChatMemory(store, 2, policy), "U1 A1 U2 A2").messages()) == 4
    with pytest.raises(ConfigError, match="positive"):
        add_each(ChatMemory(store, 3, policy), "U")
    assert store.get_messages(3) == []


def test_turn_window_keeps_whole_turns(any_store):
    memory = add_each(ChatMemory(any_store, "id", TurnWindow(2)), f"S A0 U1 A1 U2 A2 {LONG_LOOP}")
    assert script(memory.messages()) == f"S U2 A2 {LONG_LOOP}"


def test_time_window_has_no_floor_but_the_system_message(any_store):
    def ago(minutes):
        return datetime.now(UTC) - timedelta(minutes=minutes)

    any_store.update_messages(
        "id",
        [
            Message.system("S", created_at=ago(99)),
            Message.user("U1", created_at=ago(90)),
            Message.user("U2", created_at=ago(80)),
            Message.assistant("A2", created_at=ago(30)),
        ],
    )
    assert script(ChatMemory(any_store, "id", TimeWindow(3600)).messages()) == "S U2 A2"
    memory = ChatMemory(any_store, "id", TimeWindow(timedelta(minutes=10)) & MessageWindow(9))
    assert script(memory.messages()) == "S"
    assert script(add_each(memory, "U3").store.get_messages("id")) == "S U3"


def test_a_time_window_takes_the_rest_of_a_turn_that_another_policy_has_cut(store):
    long_ago = datetime.now(UTC) - timedelta(hours=1)
    old = [replace(message, created_at=long_ago) for message in chat("A0 C(a) T(a) C(b) T(b)")]
    ChatMemory(store, "id", MessageWindow(4) & TimeWindow(60)).add(*old)
    assert store.get_messages("id") == []


def test_a_time_window_passes_over_a_younger_turn(store):
    long_ago = datetime.now(UTC) - timedelta(hours=1)
    messages = chat("U1 A1 U2 A2 U3 A3 U4")
    for at in (0, 1, 2, 4, 5):
        messages[at] = replace(messages[at], created_at=long_ago)
    ChatMemory(store, "id", TimeWindow(60)).add(*messages)
    assert script(store.get_messages("id")) == "U2 A2 U4"


@pytest.mark.parametrize(("tokens", "window"), [(99, "U2 A2 U3 A3"), (30, "U3 A3")])
def test_policies_combine(store, tokens, window):
    policy = MessageWindow(4) & TokenWindow(tokens, lambda message: 10)
    memory = add_each(ChatMemory(store, "id", policy), "U1 A1 U2 A2 U3 A3")
    assert script(memory.messages()) == window


def test_combined_policies_count_a_repeated_message_rightly(store):
    memory = ChatMemory(store, "id", TurnWindow(3) & MessageWindow(3))
    memory.add(*chat("U") * 6)
    assert len(memory.messages()) == 3


def test_a_custom_policy_cannot_split_a_step_or_take_the_floor(store):
    class Everything(Policy):
        def evict(self, window):
            return [*window.turns, *window.steps, window.floor]

    class Forger(Policy):
        def evict(self, window):
            for unit in window.turns:
                del unit.messages[1:]
            return window.turns

    class Messages(Policy):
        def evict(self, window):
            return window.messages[:1]

    turns = "S U1 C(a) T(a) U2 C(b) T(b) C(c) T(c)"
    assert (
        script(add_each(ChatMemory(store, 1, Everything()), turns).messages()) == "S U2 C(c) T(c)"
    )
    assert "T(a)" not in script(add_each(ChatMemory(store, 2, Forger()), turns).messages())
    with pytest.raises(ConfigError, match="units"):
        add_each(ChatMemory(store, 3, Messages()), turns)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MessageWindow(0),
        lambda: MessageWindow(True),
        lambda: MessageWindow("20"),
        lambda: MessageWindow(5, keep=6),
        lambda: TokenWindow(5, counter=3),
        lambda: TokenWindow(5, overflow="drop"),
        lambda: TimeWindow(-1),
        lambda: ChatMemory(open_store("memory://"), "id", 20),
        lambda: ChatMemory("memory://", "id"),
        lambda: ChatMemory(open_store("memory://"), "id", dialect="openai"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ConfigError):
        make()


def test_a_floor_over_the_budget(store):
    call = Message.assistant(tool_calls=[ToolCall("a", "write", {"text": "word " * 2000})])
    assert estimate_tokens(call) > 2000
    memory = ChatMemory(store, "id", TokenWindow(50))
    memory.add(Message.user("U"), call, Message.tool("a", "done"))
    with pytest.raises(WindowOverflowError) as caught:
        memory.prompt()
    assert caught.value.budget == 50
    assert caught.value.needed == sum(map(estimate_tokens, memory.messages()))
    with pytest.raises(WindowOverflowError):  # calls are never shortened
        ChatMemory(store, "id", TokenWindow(50, overflow="truncate")).prompt()
    assert len(ChatMemory(store, "id", TokenWindow(50, overflow="allow")).prompt()["messages"]) == 3


def test_truncation_shortens_long_results_in_the_prompt_only(store):
    memory = ChatMemory(store, "id", TokenWindow(100, lambda m: len(m.text), overflow="truncate"))
    memory.add(*chat("U C(a,b)"), Message.tool("a", "x" * 5000), Message.tool("b", "short"))
    contents = [item["content"] for item in memory.prompt()["messages"]]
    assert contents[2:] == ["x" * 82 + "\n[truncated]", "short"]
    assert len(store.get_messages("id")[2].text) == 5000


def test_each_message_is_counted_once(store):
    counted = []

    def counter(message):
        counted.append(message.text)
        return 1

    for turn in range(50):
        memory = ChatMemory(store, "id", TokenWindow(10, counter), history=True)
        add_each(memory, f"U{turn} A{turn}").prompt()
    assert len(counted) == 100


def test_system_parts_outlive_a_mixed_message(any_store):
    def request(*parts):
        kinds = {"S": "system-prompt", "U": "user-prompt"}
        return {
            "kind": "request",
            "parts": [{"part_kind": kinds[p[0]], "content": p} for p in parts],
        }

    memory = ChatMemory(any_store, "id", MessageWindow(3), dialect="pydantic_ai")
    memory.add(request("S1", "U1"), Message.assistant("A1"), request("U2"), Message.assistant("A2"))
    assert script(memory.messages()) == "S1 U2 A2"
    memory.add(request("S2", "U3"))
    assert script(memory.messages()) == "U2 A2 S2U3"
    memory.add(Message.system("S3"))
    assert script(memory.messages()) == "S3 U3"


def test_thinking_from_before_a_cut_stays_out_of_anthropic_prompts(any_store):
    def turn(n):
        thinking = {"type": "thinking", "thinking": f"t{n}", "signature": "s"}
        memory.add({"role": "user", "content": f"U{n}"})
        memory.add({"role": "assistant", "content": [thinking, {"type": "text", "text": "A"}]})
        blocks = [b for m in memory.prompt()["messages"] for b in m["content"] if "thinking" in b]
        return [block["thinking"] for block in blocks]

    memory = ChatMemory(any_store, "id", MessageWindow(6, keep=3), dialect="anthropic")
    memory.add(Message.system("S"))
    assert turn(1) == ["t1"]
    memory.add(Message.system("S"))
    assert turn(2) == ["t1", "t2"]
    memory.add(Message.system("other"))
    assert turn(3) == []  # its answer went over the limit
    assert turn(4) == ["t4"]


def langchain4j_count(message):
    return len(message.text) + 5 * len(message.tool_calls) + 3


def test_windows_agree_with_langchain4j(store):
    compared = 0
    for number, line in enumerate(TRACES.read_text(encoding="utf-8").splitlines()):
        trace = json.loads(line)
        by_tokens = trace["policy"] == "token"
        policy = (
            TokenWindow(trace["limit"], langchain4j_count)
            if by_tokens
            else MessageWindow(trace["limit"])
        )
        memory = ChatMemory(store, number, policy)
        added = [step["add"] for step in trace["steps"]]
        question = None
        for index, step in enumerate(trace["steps"]):
            memory.add(step["add"])
            question = index if step["add"]["role"] == "user" else question
            if question is not None and question not in step["window"]:
                break
            theirs = [added[at] for at in step["window"]]
            system = [item for item in theirs if item["role"] == "system"]
            rest = [item for item in theirs if item["role"] != "system"]
            while rest and rest[0]["role"] != "user":
                del rest[0]
            assert dialects.dump("openai_chat", memory.messages()) == system + rest, (number, index)
            compared += 1
    assert compared > 2000


def test_a_request_to_try_again_does_not_evict_its_question(store):
    memory = ChatMemory(store, "id", TurnWindow(1), dialect="pydantic_ai")
    retry = {"part_kind": "retry-prompt", "content": "Again", "tool_name": None}
    memory.add(*chat("U A"), {"kind": "request", "parts": [retry]})
    assert memory.prompt("openai_chat")["messages"] == [
        {"role": "user", "content": "U"},
        {"role": "assistant", "content": "A"},
        {"role": "user", "content": "Again"},
    ]
