"""Anthropic's Messages. A thinking block is signed over all that came before it."""

import hashlib
import json
import re

from tests.integrations.scripted.script import new_id, require, text_of


def _signature(said):
    return hashlib.sha256(repr(said).encode()).hexdigest()


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Anthropic:
    def read(self, body):
        said = [("system", text_of(body["system"]))] if body.get("system") else []
        called = []
        for message in body["messages"]:
            role, blocks = message["role"], _blocks(message)
            require(message.keys() == {"role", "content"}, "a message has unknown fields")
            require(role in ("user", "assistant") and blocks, "a message is empty or has no role")
            leading = [block.get("tool_use_id") for block in blocks[: len(called)]]
            require(set(leading) == set(called), "a call has no result in the next message")
            called = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                said += self._read_block(role, block, said)
        return said

    def _read_block(self, role, block, before):
        match block["type"]:
            case "text":
                require(block["text"].strip(), "a text block is empty")
                return [(role, block["text"])]
            case "thinking":
                require(block["signature"] == _signature(before), "thinking has another prefix")
                return []
            case "tool_use":
                require(re.fullmatch(r"[\w-]+", block["id"]), "a call id has other characters")
                require(isinstance(block["input"], dict), "a call's input is not an object")
                return [("call", (block["id"], json.dumps(block["input"])))]
        require(block["type"] == "tool_result", f"unknown block type {block['type']}")
        return [("result", (block["tool_use_id"], text_of(block.get("content"))))]

    def whole(self, reply, body):
        content = [
            {"type": "thinking", "thinking": "Hm.", "signature": _signature(self.read(body))}
        ]
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        content += [
            {"type": "tool_use", "id": key, "name": "get_weather", "input": arguments}
            for key, arguments in reply.calls
        ]
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": content,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def _streamed(self, block, reply):
        if block["type"] == "text":
            return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in reply.pieces]
        if block["type"] == "thinking":
            deltas = [
                {"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")
            ]
            return {"thinking": "", "signature": ""}, deltas
        text = json.dumps(block["input"])
        pieces = (text[:5], text[5:])
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]

    def events(self, reply, body):
        message = self.whole(reply, body)
        events = [{"type": "message_start", "message": {**message, "content": []}}]
        for index, block in enumerate(message["content"]):
            empty, deltas = self._streamed(block, reply)
            start = {**block, **empty}
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": message["stop_reason"]}
        events.append({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 1}})
        return [*events, {"type": "message_stop"}]
