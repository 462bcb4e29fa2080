"""Anthropic's Messages API."""

import re
from typing import Any

from chatkeep.dialects import media
from chatkeep.dialects.anthropic_server_tools import paired
from chatkeep.dialects.base import (
    EMPTY_RESULT,
    Dialect,
    Located,
    Reading,
    Writable,
    collapse,
    is_text,
    passage,
    result_content,
)
from chatkeep.dialects.fields import (
    Item,
    MalformedError,
    arguments_at,
    arguments_object,
    choice,
    hint,
    present,
    required,
    text_at,
)
from chatkeep.messages import Role
from chatkeep.parts import File, Image, Media, Part, Reasoning, Text, ToolCall, ToolResult

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}


def _read_source(block: Item) -> Part | None:
    source = required(block, "source", dict)
    data = source.get("data")
    if source.get("type") == "text" and isinstance(data, str):
        data = data.encode()
    return media.read_media(
        Image if block["type"] == "image" else File,
        data=data,
        url=hint(source, "url"),
        file_id=hint(source, "file_id"),
        mime=hint(source, "media_type") or (None if block["type"] == "image" else media.PDF),
        name=hint(block, "title"),
    )


def _write_source(part: Media) -> Item | None:
    mime = media.mime_type(part)
    if isinstance(part, File) and (text := media.file_text(part)):
        return {"type": "text", "media_type": "text/plain", "data": text}
    is_readable = mime in (media.WEB_IMAGE_TYPES if isinstance(part, Image) else (media.PDF,))
    if part.data is not None and is_readable:
        return {"type": "base64", "media_type": mime, "data": media.base64_of(part)}
    if (url := media.web_url(part)) and (is_readable or mime is None):
        return {"type": "url", "url": url}
    return {"type": "file", "file_id": part.file_id} if part.file_id else None


class Anthropic(Dialect):
    name = "anthropic"
    provider = "anthropic"
    replays_reasoning = True
    needs_signed_reasoning = True
    reaches_claude = True
    untranslated = ("citations", "cache_control", "context")
    groups_results = True
    text_may_follow_results = True
    takes_running_results = True
    takes_only_object_arguments = True
    takes_media_in_errors = False
    refuses_blank_text = True
    opens_with_user = True
    call_id = re.compile(r"[A-Za-z0-9_-]{1,64}")
    image_types = media.WEB_IMAGE_TYPES
    max_image_bytes = 10 * 2**20 * 3 // 4  # 10 MiB in base64
    max_image_side = 8000
    limits_image_count = True

    def read(self, body: Item) -> tuple[Role, Located]:
        role = choice(body, "role", _ROLES)
        if body.get("content") is None:
            raise MalformedError("'content' is missing")
        return role, self.read_content(body, "content", self.read_block)

    def read_block(self, block: Item) -> Reading:
        """A content block, if its type is known."""
        match required(block, "type", str):
            case "text":
                return Text(required(block, "text", str))
            case "search_result":
                return passage(block, self.read_content(block, "content", self.read_block))
            case "document" if hint(block.get("source"), "type") == "content":
                return passage(
                    block, self.read_content(block["source"], "content", self.read_block)
                )
            case "image" | "document":
                return _read_source(block)
            case "input_audio":
                raise MalformedError("'input_audio' looks like a block of openai_chat")
            case "thinking":
                return Reasoning(text_at(block, "thinking"), "anthropic", hint(block, "signature"))
            case "redacted_thinking":
                return Reasoning("", "anthropic", hint(block, "data"), redacted=True)
            case "tool_use":
                name = required(block, "name", str)
                return ToolCall(text_at(block, "id"), name, arguments_at(block, "input"))
            case "tool_result":
                return ToolResult(
                    text_at(block, "tool_use_id"),
                    result_content(self.read_content(block, "content", self.read_block)),
                    is_error=bool(block.get("is_error")) or block.get("status") == "failed",
                    final=block.get("status") != "running",
                )
        return None

    def unwrap(self, body: Item) -> list[Item] | None:
        if body.get("type") != "message" or not ("usage" in body or "stop_reason" in body):
            return None
        return [{"role": body.get("role"), "content": body.get("content")}]

    def write_block(self, part: Writable, role: Role) -> Any:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, ToolCall):
            arguments = arguments_object(part.arguments)
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
        if isinstance(part, Reasoning):
            if not part.signature or not isinstance(part.signature, str):
                return None
            if part.redacted:
                return {"type": "redacted_thinking", "data": part.signature}
            return {"type": "thinking", "thinking": part.text, "signature": part.signature}
        takes_media = role in ("user", "tool") and isinstance(part, Image | File)
        if not takes_media or not (source := _write_source(part)):
            return None
        if isinstance(part, Image):
            return {"type": "image", "source": source}
        return present(type="document", source=source, title=part.name)

    def write_message(self, role: Role, blocks: list[Any]) -> list[Item]:
        return [{"role": role, "content": collapse(blocks)}]

    def write_result(self, result: ToolResult, blocks: list[Any]) -> Item:
        block: Item = {"type": "tool_result", "tool_use_id": result.call_id}
        self.set_result_content(block, result, blocks)
        if result.is_error:
            block["is_error"] = True
        elif not result.final:
            block["status"] = "running"
        return {"role": "user", "content": [block]}

    def set_call_id(self, body: Item, node: Item, part: ToolCall | ToolResult) -> None:
        if isinstance(part, ToolCall):
            node["id"] = part.id
        else:
            node["tool_use_id"] = part.call_id

    def set_call(self, body: Item, node: Item, call: ToolCall) -> None:
        node.update(name=call.name, input=arguments_object(call.arguments))

    def set_result_content(self, node: Item, result: ToolResult, blocks: list[Any]) -> None:
        node["content"] = collapse(blocks)

    def tidy(self, body: Item) -> None:
        body.setdefault("content", [])

    def clean(self, item: Item) -> Item:
        if isinstance(item["content"], list):
            item["content"] = [_cleaned_block(block) for block in item["content"]]
        return item

    def call_arguments(self, system: list[Item], items: list[Item]) -> dict[str, Any]:
        items = paired(items)
        if items and items[-1]["role"] == "assistant":
            _strip_ending(items[-1])
        blocks = [block for item in system for block in self.as_blocks(item["content"])]
        if not blocks:
            return {"messages": items}
        is_plain = all(map(is_text, blocks))
        return {
            "system": "\n\n".join(block["text"] for block in blocks) if is_plain else blocks,
            "messages": items,
        }


def _strip_ending(item: Item) -> None:
    """The model goes on from a last message of its own, which may not end in white space."""
    content = item["content"]
    if isinstance(content, str):
        item["content"] = content.rstrip()
    elif content and content[-1]["type"] == "text":
        content[-1]["text"] = content[-1]["text"].rstrip()


def _cleaned_block(block: Item) -> Item:
    block = {key: value for key, value in block.items() if value is not None}
    block.pop("parsed_output", None)
    if block.get("type") == "tool_use" and not isinstance(block.get("input"), dict):
        block["input"] = arguments_object(arguments_at(block, "input"))
    elif block.get("type") == "tool_result":
        content = block.get("content")
        if content and isinstance(content, list):
            kept = [inner for inner in content if inner["type"] != "text" or inner["text"].strip()]
            block["content"] = kept or EMPTY_RESULT
        elif content.isspace() if content else block.get("is_error"):
            block["content"] = EMPTY_RESULT
    return block


DIALECT = Anthropic()
