"""However a conversation is damaged, its prompt passes the SDKs' types and the providers' rules."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from chatkeep import PendingToolCallsError
from chatkeep.dialects import NAMES, load
from chatkeep.memory.prompt import steps
from chatkeep.memory.prompt.build import build_prompt, call_arguments
from chatkeep.memory.prompt.render import writer_for
from chatkeep.messages import Message
from chatkeep.pairing import pair_results
from tests.core.support import chat
from tests.dialects.conversations import damaged, items_of, spoil
from tests.dialects.sdk_types import validator
from tests.dialects.sequence_rules import RULES


def assert_fit_to_send(window, strict, cut):
    for dialect in NAMES:
        prompt = build_prompt(window, dialect, pending="interrupt", strict=strict, cut=cut)
        assert prompt == build_prompt(window, dialect, pending="interrupt", strict=strict, cut=cut)
        if validate := validator(dialect):
            validate(items_of(prompt))
        if dialect in RULES:
            RULES[dialect](prompt)
        sent = load(dialect, items_of(prompt))
        calls = sum(len(message.tool_calls) for message in sent)
        assert calls == sum(len(message.tool_calls) for message in window)
        assert calls == len(pair_results(sent)) == sum(len(m.tool_results) for m in sent)
        assert any("question" in message.text for message in sent)


@settings(max_examples=150)
@given(damaged(), st.booleans(), st.integers(0, 6))
def test_prompts_are_fit_to_send(window, strict, cut):
    assert_fit_to_send(window, strict, cut)


@pytest.mark.slow
@settings(max_examples=2500)
@given(damaged(), st.booleans(), st.integers(0, 6))
def test_many_more_prompts_are_fit_to_send(window, strict, cut):
    assert_fit_to_send(window, strict, cut)


@settings(max_examples=60)
@given(damaged(), st.booleans())
def test_a_growing_window_keeps_its_prefix(window, strict):
    window = [*window, Message.assistant("answer"), Message.user("next")]
    grown = [*window, Message.assistant("another"), Message.user("last")]
    for dialect in NAMES:
        before, after = (items_of(build_prompt(w, dialect, strict=strict)) for w in (window, grown))
        assert after[: len(before)] == before


def outcome(messages, writer, raises, cut, as_one=False):
    try:
        return call_arguments(writer, *steps.written(messages, writer, raises, cut, as_one))
    except PendingToolCallsError as error:
        return {"error": str(error)}


@settings(max_examples=150)
@example(
    [[Message.summary("s"), *load("langchain4j", [{"type": "CUSTOM"}]), *chat("U")]],
    [0, 0],
    False,
    False,
)
@given(
    st.lists(damaged(), min_size=1, max_size=3),
    st.lists(st.integers(0, 12), min_size=2, max_size=2),
    st.booleans(),
    st.booleans(),
)
def test_writing_by_step_gives_what_writing_it_whole_does(windows, cuts, strict, raises):
    window = [message for each in windows for message in each]
    for writer in (writer_for(name, strict) for name in NAMES):
        # Shorter windows and other cuts first, so that what is remembered is put to the test.
        cases = [(window[1:] or window, cuts[0]), (window[:-1] or window, cuts[1])]
        cases += [(window, cuts[1])] * 2
        wanted = [outcome(messages, writer, raises, cut, as_one=True) for messages, cut in cases]
        for (messages, cut), whole in zip(cases, wanted, strict=True):
            parted = outcome(messages, writer, raises, cut)
            assert parted == whole
            spoil(parted)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("dialect", NAMES)
@pytest.mark.parametrize(
    "turn", ["U C(a{0}) T(a{0}) A", "C(a{0}) T(a{0})", "U C(a) T(a)", "U C(a)"]
)
def test_each_step_is_written_once(monkeypatch, turn, dialect, strict):
    window = chat("S U " + " ".join(turn.format(n) for n in range(50)) + " C(z) T(z)")
    build_prompt(window[:-2], dialect, strict=strict, pending="interrupt")
    written, write = set(), steps._Window.write

    def noting(window, start, *args):
        written.add(start)
        return write(window, start, *args)

    monkeypatch.setattr(steps._Window, "write", noting)
    prompt = build_prompt(window, dialect, strict=strict)
    assert written == {len(window) - 2}
    written.clear()
    assert build_prompt(window, dialect, strict=strict) == prompt
    assert not written
