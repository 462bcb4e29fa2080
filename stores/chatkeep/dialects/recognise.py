"""Telling which dialect a message is in, from the marks that only one dialect has."""

from chatkeep.dialects.fields import Item, hint

_MESSAGE_TYPES = {
    **dict.fromkeys(("SYSTEM", "USER", "AI", "TOOL_EXECUTION_RESULT", "CUSTOM"), "langchain4j"),
    **dict.fromkeys(("human", "ai", "AIMessageChunk"), "langchain"),
}
_BLOCK_TYPES = {
    **dict.fromkeys(
        ("tool_use", "tool_result", "redacted_thinking", "server_tool_use"), "anthropic"
    ),
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), "openai_responses"),
    "image_url": "openai_chat",
}
_BEDROCK_KEYS = frozenset(
    {"text", "image", "document", "video", "toolUse", "toolResult", "reasoningContent"}
)


def recognise(body: Item) -> str | None:
    """The dialect that `body` is surely in. Plain text with a role fits several, so gives None."""
    kind = hint(body, "type") if "type" in body else None
    if kind in _MESSAGE_TYPES:
        return _MESSAGE_TYPES[kind]
    if kind and ("additional_kwargs" in body or _is_wrapped(body)):
        return "langchain"
    if "content" not in body:
        if "parts" in body or "candidates" in body:
            return "pydantic_ai" if "kind" in body else "gemini"
        if "blocks" in body:
            return "llamaindex"
        if "choices" in body:
            return "openai_chat"
        if "stopReason" in body and isinstance(body.get("output"), dict):
            return "bedrock"
        if "done" in body and isinstance(body.get("message"), dict):
            return "ollama"
    if "role" not in body:
        is_item = kind and (kind in ("reasoning", "compaction") or "_call" in kind)
        return "openai_responses" if is_item or body.get("object") == "response" else None
    calls = body.get("tool_calls")
    if (calls or "images" in body or "tool_name" in body) and _is_ollama(body):
        return "ollama"
    if calls or "tool_call_id" in body or body.get("function_call"):
        return "openai_chat"
    content = body.get("content")
    for block in content if isinstance(content, list) else ():
        if dialect := _recognise_block(block):
            return dialect
    return None


def _is_ollama(body: Item) -> bool:
    """Its calls have no type and hold their arguments as data; its images are beside the text."""
    calls, images = body.get("tool_calls"), body.get("images")
    if isinstance(body.get("content"), list):
        return False
    if calls and isinstance(calls, list) and isinstance(call := calls[0], dict):
        function = call.get("function")
        arguments = function.get("arguments") if isinstance(function, dict) else None
        return "type" not in call and isinstance(arguments, dict)
    if images and isinstance(images, list):
        return isinstance(images[0], str | bytes)
    return body["role"] == "tool" and "tool_name" in body and "tool_call_id" not in body


def _is_wrapped(body: Item) -> bool:
    data = body.get("data")
    return isinstance(data, dict) and "content" in data and "role" not in body


def _recognise_block(block: object) -> str | None:
    if not isinstance(block, dict):
        return None
    if len(block) == 1 and block.keys() <= _BEDROCK_KEYS:
        return "bedrock"
    kind = hint(block, "type") or ""
    if (kind in ("image", "document") and "source" in block) or (
        kind == "thinking" and isinstance(block.get("thinking"), str)
    ):
        return "anthropic"
    return "openai_chat" if kind == "file" and "file" in block else _BLOCK_TYPES.get(kind)
