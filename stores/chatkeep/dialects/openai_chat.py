"""OpenAI's Chat Completions, which many other servers speak too."""

import re
from typing import Any

from chatkeep.dialects import media
from chatkeep.dialects.base import (
    Dialect,
    Located,
    Writable,
    collapse,
    is_text,
    only_choice,
    result_content,
    split_blocks,
)
from chatkeep.dialects.fields import (
    Item,
    MalformedError,
    arguments_at,
    as_text,
    choice,
    dicts_at,
    hint,
    optional,
    present,
    required,
    text_at,
)
from chatkeep.dialects.names import PORTABLE_NAME, valid_name
from chatkeep.messages import Role
from chatkeep.parts import (
    Audio,
    File,
    Image,
    Media,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_AUDIO_FORMATS = ("wav", "mp3")
_REASONING_TEXTS = ("reasoning_content", "reasoning")
_THINKING_LISTS = ("thinking_blocks", "reasoning_details")
_REASONING_FIELDS = frozenset(_REASONING_TEXTS + _THINKING_LISTS)
MCP_BLOCKS = ("image", "audio", "resource", "resource_link")


def read_block(block: Item) -> Part | None:
    """A content block, if its type is known."""
    match required(block, "type", str):
        case "text" | "refusal" as key:
            return Text(required(block, key, str))
        case "image_url" | "video_url" | "audio_url" as key:
            url = hint(block, key) or hint(block.get(key), "url")
            return media.read_media(media.KINDS[key.removesuffix("_url")], url=url)
        case "input_audio":
            audio = required(block, "input_audio", dict)
            mime = media.audio_mime_type(hint(audio, "format"))
            return media.read_media(Audio, data=audio.get("data"), mime=mime)
        case "file":
            return read_file(optional(block, "file", dict) or block)
        case "image" | "audio" | "resource" as kind:
            return _read_mcp_block(block, kind)
    return None


def _read_mcp_block(block: Item, kind: str) -> Part | None:
    """What an MCP server returned, which applications often pass on as it is."""
    source = block.get("resource") if kind == "resource" else block
    if text := hint(source, "text"):
        return Text(text)
    data = hint(source, "blob") or hint(source, "data")
    mime = hint(source, "mimeType") or hint(source, "mime_type")
    return media.read_media(media.KINDS.get(kind), data=data, mime=mime)


def respelled(block: Item, target: Dialect) -> Any:
    """A block that belongs to MCP or to another API, as one of the user's in `target`."""
    part = read_block(block)
    if part is None:
        return target.write_block(Text(as_text(block)), "user")
    assert isinstance(part, Text | Media)
    if isinstance(part, Text):
        return target.write_block(part, "user")
    written = target.write_block(part, "user") if target.takes_media(part) else None
    return written or target.write_block(Text(media.placeholder(part)), "user")


def _read_thinking(body: Item) -> Located:
    """Claude's signed thinking, as LiteLLM and OpenRouter pass it on."""
    # LiteLLM puts Gemini's thoughts in the same field.
    fields = body.get("provider_specific_fields")
    is_gemini = isinstance(fields, dict) and fields.get("thought_signatures")
    located: Located = []
    for key in _THINKING_LISTS:
        blocks = body.get(key)
        for at, block in enumerate(blocks if isinstance(blocks, list) and not is_gemini else ()):
            if key == "thinking_blocks" or hint(block, "format") == "anthropic-claude-v1":
                text = hint(block, "thinking") or hint(block, "text") or ""
                hidden = hint(block, "data")
                signature = hidden or hint(block, "signature")
                located.append(((key, at), Reasoning(text, "anthropic", signature, bool(hidden))))
    return located


def _read_reasoning(body: Item) -> Located:
    keys = (key for key in _REASONING_TEXTS if isinstance(body.get(key), str))
    return [((key,), Reasoning(body[key])) for key in keys]


def read_file(file: Item) -> Part | None:
    """A file, which both of OpenAI's APIs spell alike."""
    return media.read_media(
        File,
        data=file.get("file_data"),
        url=hint(file, "file_url"),
        file_id=hint(file, "file_id"),
        name=hint(file, "filename"),
    )


def read_call(call: Item) -> ToolCall:
    """One entry of `tool_calls`."""
    call_id = text_at(call, "id")
    kind = hint(call, "type") or "function"
    details = required(call, kind if kind in call else "function", dict)
    arguments = arguments_at(details, "arguments" if "arguments" in details else "input")
    name = required(details, "name", str) if kind == "function" else hint(details, "name") or kind
    extra = call.get("extra_content")
    signature = hint(extra.get("google"), "thought_signature") if isinstance(extra, dict) else None
    return ToolCall(call_id, name, arguments, signature and "google", signature)


def image_url(image: Image) -> str | None:
    """An image as OpenAI takes it: a data URL or a web address."""
    return media.web_url(image) if image.data is None else media.data_url(image)


class OpenAIChat(Dialect):
    name = "openai_chat"
    provider = "openai"
    untranslated = ("name", "annotations", "reasoning_details", "images")
    also_reads = ("ollama",)
    reaches_claude = True
    joins_reply_text = True
    takes_media_in_results = False
    marks_errors = False
    strict_rewrites = True
    takes_notes = True
    call_id = re.compile(r".{1,40}", re.DOTALL)
    tool_name = PORTABLE_NAME
    image_types = media.WEB_IMAGE_TYPES

    def read(self, body: Item) -> tuple[Role, Located]:
        role = choice(body, "role", _ROLES)
        located = self.read_content(body, "content", read_block)
        if role == "assistant":
            return role, self._read_reply(body, located)
        if body.get("tool_calls"):
            raise MalformedError("only an assistant message can have 'tool_calls'")
        if role == "tool":
            call_id, name = text_at(body, "tool_call_id"), hint(body, "name")
            if "tool_call_id" not in body and not name and "tool_name" not in body:
                raise MalformedError("'tool_call_id' is missing")
            name = name or hint(body, "tool_name")
            return role, [((), ToolResult(call_id, result_content(located), name=name))]
        if body.get("content") is None:
            raise MalformedError("'content' is missing")
        return role, located

    def _read_reply(self, body: Item, content: Located) -> Located:
        located = content
        if not _REASONING_FIELDS.isdisjoint(body):
            # Beside signed thinking, the fields of text only repeat it.
            located = (_read_thinking(body) or _read_reasoning(body)) + content
        if refusal := optional(body, "refusal", str):
            located.append((("refusal",), Text(refusal)))
        if audio := optional(body, "audio", dict):
            if transcript := hint(audio, "transcript"):
                located.append((("audio",), Text(transcript)))
            sound = media.read_media(Audio, data=audio.get("data"))
            located.append((("audio",), sound or Opaque(self.name, audio)))
        if legacy := optional(body, "function_call", dict):
            located.append((("function_call",), read_call({"function": legacy})))
        for at, call in enumerate(dicts_at(body, "tool_calls")):
            located.append((("tool_calls", at), read_call(call)))
        return located

    def unwrap(self, body: Item) -> list[Item] | None:
        if "choices" not in body or "role" in body:
            return None
        chosen = only_choice(body, "choices")
        if "message" not in chosen and "delta" in chosen:
            raise MalformedError("it is one chunk of a stream; add the message once it is whole")
        return [required(chosen, "message", dict)]

    def write_block(self, part: Writable, role: Role) -> Any:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": part.arguments}
            return {"id": part.id, "type": "function", "function": function}
        if isinstance(part, File) and (text := media.file_text(part)):
            return {"type": "text", "text": text}
        if role != "user":
            return None
        if isinstance(part, Image) and (url := image_url(part)):
            return {"type": "image_url", "image_url": {"url": url}}
        if isinstance(part, Audio) and part.data and media.audio_format(part) in _AUDIO_FORMATS:
            audio = {"data": media.base64_of(part), "format": media.audio_format(part)}
            return {"type": "input_audio", "input_audio": audio}
        if isinstance(part, File) and part.data is not None:
            file = {"file_data": media.data_url(part), "filename": media.file_name(part)}
            return {"type": "file", "file": file}
        if isinstance(part, File) and part.file_id:
            return {"type": "file", "file": present(file_id=part.file_id, filename=part.name)}
        return None

    def write_message(self, role: Role, blocks: list[Any]) -> list[Item]:
        if role != "assistant":
            return [{"role": role, "content": collapse(blocks)}]
        content, calls = split_blocks(blocks, "function")
        item: Item = {"role": role, "content": _joined(content, "") if content else None}
        if calls:
            item["tool_calls"] = calls
        return [item]

    def write_result(self, result: ToolResult, blocks: list[Any]) -> Item:
        return {"role": "tool", "tool_call_id": result.call_id, "content": collapse(blocks)}

    def set_call_id(self, body: Item, node: Item, part: ToolCall | ToolResult) -> None:
        # The old function calling has no ids, so it is moved to the form that has.
        if isinstance(part, ToolResult):
            node.update(role="tool", tool_call_id=part.call_id)
        elif node is body.get("function_call"):
            del body["function_call"]
            calls = body["tool_calls"] = body.get("tool_calls") or []
            calls.insert(0, self.write_block(part, "assistant"))
        else:
            node["id"] = part.id

    def set_call(self, body: Item, node: Item, call: ToolCall) -> None:
        # A custom tool has no `function`, and its input is free text.
        function = node if node is body.get("function_call") else node.get("function")
        if isinstance(function, dict):
            function.update(name=call.name, arguments=call.arguments)

    def set_result_content(self, node: Item, result: ToolResult, blocks: list[Any]) -> None:
        node["content"] = collapse(blocks)

    def parts_removed(self, body: Item, keys: set[str | int]) -> None:
        # Gateways keep copies of Claude's thinking beside it, and those go with it.
        if keys.isdisjoint(_THINKING_LISTS):
            return
        for holder in (body, body.get("provider_specific_fields")):
            if isinstance(holder, dict):
                for key in _THINKING_LISTS + _REASONING_TEXTS:
                    holder.pop(key, None)

    def tidy(self, body: Item) -> None:
        body.setdefault("content", None if body["role"] == "assistant" else "")

    def clean(self, item: Item) -> Item:
        if "name" in item:
            if name := hint(item, "name"):
                item["name"] = valid_name(name, PORTABLE_NAME)
            else:
                del item["name"]
        if item["role"] == "assistant":
            _clean_reply(item)
            return item
        if isinstance(blocks := item.get("content"), list):
            item["content"] = [
                respelled(block, self) if _is_from_mcp(block) else block for block in blocks
            ]
        if _ROLES[item["role"]] == "tool":
            item.update(role="tool", content=item.get("content") or "")
        return item

    def finish_written(self, item: Item, strict: bool) -> None:
        if strict and "tool_calls" in item:
            item["content"] = None
        elif strict and isinstance(item["content"], list):
            # Neither Mistral nor a chat template has a block for an inline file.
            blocks = [
                {"type": "text", "text": "[file]"} if hint(block, "type") == "file" else block
                for block in item["content"]
            ]
            item["content"] = _joined(blocks, "\n")


def _is_from_mcp(block: Item) -> bool:
    # Other blocks of the type "image" are left for the servers that take them.
    return block["type"] in MCP_BLOCKS and not block.keys().isdisjoint({"data", "resource", "uri"})


def _joined(blocks: list[Any], separator: str) -> str | list[Any]:
    return separator.join(b["text"] for b in blocks) if all(map(is_text, blocks)) else blocks


def _clean_reply(item: Item) -> None:
    item.pop("parsed", None)
    audio = item.get("audio")
    if audio and "id" in audio:
        item["audio"] = {"id": audio["id"]}
    if not item.get("tool_calls"):
        item.pop("tool_calls", None)
        if not item.get("content"):
            item["content"] = item.get("refusal") or hint(audio, "transcript")
        return
    if item.get("content") == []:
        item["content"] = None
    for call in item["tool_calls"]:
        if isinstance(function := call.get("function"), dict):
            call["type"] = call.get("type") or "function"
            function.pop("parsed_arguments", None)
            function["arguments"] = arguments_at(function, "arguments")


DIALECT = OpenAIChat()
