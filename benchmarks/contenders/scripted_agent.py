"""An agent whose every turn has a tool step, on a model that answers at once."""

import uuid

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.contenders.graphs import random_text


def agent_on(saver):
    return create_agent(ScriptedModel(), [look_up], checkpointer=saver)


def look_up(query: str) -> str:
    """Look something up."""
    return random_text()


def _models_reply(calls_tool):
    """A reply with the metadata that a provider's has."""
    call = {"name": "look_up", "args": {"query": "weather"}, "id": f"call_{uuid.uuid4().hex}"}
    tokens = {"prompt_tokens": 900, "completion_tokens": 60, "total_tokens": 960}
    return AIMessage(
        "" if calls_tool else random_text(),
        tool_calls=[call] if calls_tool else [],
        additional_kwargs={"refusal": None},
        response_metadata={
            "token_usage": tokens | {"prompt_tokens_details": {"cached_tokens": 768}},
            "model_name": "scripted",
            "finish_reason": "tool_calls" if calls_tool else "stop",
        },
        usage_metadata={"input_tokens": 900, "output_tokens": 60, "total_tokens": 960},
    )


def agents_turn():
    call = _models_reply(calls_tool=True)
    result = ToolMessage(random_text(), name="look_up", tool_call_id=call.tool_calls[0]["id"])
    return [HumanMessage(random_text()), call, result, _models_reply(calls_tool=False)]


class ScriptedModel(BaseChatModel):
    """Answers at once: a question with a tool call, and the tool's result with text."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        reply = _models_reply(calls_tool=messages[-1].type == "human")
        return ChatResult(generations=[ChatGeneration(message=reply)])
