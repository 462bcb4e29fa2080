"""However a conversation is damaged, its prompt passes the SDKs' types and the providers' rules."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatkeep.dialects import NAMES, load
from chatkeep.memory.prompt import build_prompt
from chatkeep.messages import Message
from chatkeep.pairing import pair_results
from tests.dialects.conversations import damaged, items_of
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
