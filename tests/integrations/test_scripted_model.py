"""The scripted model is a check that can fail: it refuses each kind of invalid sequence."""

import httpx
import pytest

from chatkeep import Message, ToolCall, dialects

USER = Message.user("Hello")
CALLS = Message.assistant(tool_calls=[ToolCall(i, "get_weather", '{"city":"X"}') for i in "ab"])
A, B = (Message.tool(i, "sunny", name="get_weather") for i in "ab")
ANSWER = Message.assistant("Hi")

INVALID = {
    "a result with no call": [USER, ANSWER, A],
    "calls with no results": [USER, CALLS, USER],
    "calls that are partly answered": [USER, CALLS, A],
    "results that come late": [USER, CALLS, USER, A, B],
    "a result given twice": [USER, CALLS, A, B, B],
    "a window that opens on a call": [CALLS, A, B, USER],
    "a window that ends on an answer": [USER, ANSWER],
}
ENDPOINTS = {
    "openai_chat": ("/v1/chat/completions", "messages"),
    "openai_responses": ("/v1/responses", "input"),
    "anthropic": ("/v1/messages", "messages"),
    "gemini": ("/v1beta/models/scripted:generateContent", "contents"),
}


@pytest.fixture
def post(model):
    def send(dialect, items):
        path, key = ENDPOINTS[dialect]
        body = httpx.Request("POST", model.url, json={key: items}).content
        for name in (b"call", b"response"):
            body = body.replace(b"function_" + name + b'":', b"function" + name.title() + b'":')
        status = http.post(model.url + path, content=body).status_code
        model.refusals.clear()
        return status

    with httpx.Client(verify=False, trust_env=False) as http:
        yield send


@pytest.mark.parametrize("dialect", ENDPOINTS)
def test_it_accepts_a_valid_sequence_and_refuses_the_invalid(dialect, post):
    assert post(dialect, dialects.dump(dialect, [USER, CALLS, A, B, ANSWER, USER])) == 200
    statuses = {name: post(dialect, dialects.dump(dialect, bad)) for name, bad in INVALID.items()}
    assert statuses == dict.fromkeys(INVALID, 400)


def test_it_refuses_reasoning_that_is_lost_or_out_of_place(post):
    user, call, _, result = dialects.dump("openai_responses", [USER, CALLS, A])
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call["id"] = "fc_1_0"
    assert post("openai_responses", [user, reasoning, call, result]) == 200
    assert post("openai_responses", [user, call, result]) == 400
    assert post("openai_responses", [user, reasoning, user]) == 400

    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "of another prefix"}
    assert post("anthropic", [user, {"role": "assistant", "content": [thinking]}, user]) == 400
    assert post("gemini", dialects.dump("gemini", [USER, CALLS, A, B])) == 400
