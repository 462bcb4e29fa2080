"""The model, token counts and finish reason in a whole response."""

from functools import cache
from typing import Any, NamedTuple

from chatkeep.dialects.fields import Item
from chatkeep.messages import Usage

_LARGEST_COUNT = 2**48


class _Paths(NamedTuple):
    """Where a dialect's response has each figure. Counts are added up; of names, the first wins."""

    counts: str  # the object that holds the counts; empty for the response itself
    inputs: str
    outputs: str
    model: str
    finish_reason: str


_GEMINI = _Paths(
    "usage_metadata usageMetadata",
    "prompt_token_count promptTokenCount tool_use_prompt_token_count toolUsePromptTokenCount",
    "candidates_token_count candidatesTokenCount thoughts_token_count thoughtsTokenCount",
    "model_version modelVersion",
    "candidates.0.finish_reason candidates.0.finishReason",
)
_PATHS = {
    "openai_chat": _Paths(
        "usage", "prompt_tokens", "completion_tokens", "model", "choices.0.finish_reason"
    ),
    "openai_responses": _Paths(
        "usage", "input_tokens", "output_tokens", "model", "incomplete_details.reason status"
    ),
    "anthropic": _Paths(
        "usage",
        "input_tokens cache_creation_input_tokens cache_read_input_tokens",
        "output_tokens",
        "model",
        "stop_reason",
    ),
    "gemini": _GEMINI,
    "langchain": _Paths(
        "usage_metadata",
        "input_tokens",
        "output_tokens",
        "response_metadata.model_name response_metadata.model",
        "response_metadata.finish_reason response_metadata.stop_reason",
    ),
    "pydantic_ai": _Paths("usage", "input_tokens", "output_tokens", "model_name", "finish_reason"),
    "ollama": _Paths("", "prompt_eval_count", "eval_count", "model", "done_reason"),
    "bedrock": _Paths(
        "usage",
        "inputTokens cacheReadInputTokens cacheWriteInputTokens",
        "outputTokens",
        "trace.promptRouter.invokedModelId",
        "stopReason",
    ),
}
# A message that is no whole response has none of these keys, and costs no search.
_MARKS = frozenset(
    {"usage", "usage_metadata", "usageMetadata", "stop_reason"}
    | {"choices", "candidates", "output", "message"}
)


def usage_in(dialect: str, body: Item) -> Usage | None:
    """What a whole response says of itself; None for any other message."""
    if dialect == "langchain" and isinstance(body.get("data"), dict):
        body = body["data"]
    if _MARKS.isdisjoint(body) or dialect not in _PATHS:
        return None
    paths = _PATHS[dialect]
    counts: Item = [*_found(body, paths.counts, dict), {}][0] if paths.counts else body
    model = _name_at(body, paths.model)
    if not (counts or model):
        return None
    inputs, outputs = _sum_at(counts, paths.inputs), _sum_at(counts, paths.outputs)
    return Usage(model, inputs, outputs, _name_at(body, paths.finish_reason))


def _name_at(body: Item, paths: str) -> str | None:
    names = _found(body, paths, str)
    return names[0] if names and type(names[0]) is str and names[0].isprintable() else None


def _sum_at(counts: Item, paths: str) -> int:
    return sum([count for count in _found(counts, paths, int) if 0 <= count < _LARGEST_COUNT])


def _found(body: Item, paths: str, kind: type) -> list[Any]:
    values = []
    for path in _split(paths):
        node: Any = body
        for step in path:
            if isinstance(node, dict):
                node = node.get(step)
            else:
                node = node[0] if step == "0" and isinstance(node, list) and node else None
        if isinstance(node, kind):
            values.append(node)
    return values


@cache
def _split(paths: str) -> list[list[str]]:
    return [path.split(".") for path in paths.split()]
