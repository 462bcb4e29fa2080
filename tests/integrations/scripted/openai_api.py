"""Chat Completions and Responses."""

import json

from tests.integrations.scripted.script import new_id, require, text_of


class Chat:
    def read(self, body):
        said = []
        for message in body["messages"]:
            role, text = message["role"], text_of(message.get("content"))
            calls = message.get("tool_calls")
            require(calls != [], "tool_calls is empty")
            require(calls or message.get("content") is not None, "content is null")
            if role == "tool":
                said.append(("result", (message["tool_call_id"], text)))
            elif text or not calls:
                said.append(("system" if role == "developer" else role, text))
            for call in calls or ():
                require(len(call["id"]) <= 40, "a call id is too long")
                require(call["type"] == "function", "a call has no type")
                said.append(("call", (call["id"], call["function"]["arguments"])))
        return said

    def _envelope(self, kind, **choice):
        choices = [{"index": 0, "finish_reason": None, **choice}]
        return {"object": kind, "created": 1, "model": "scripted", "choices": choices}

    def _call(self, call_id, arguments):
        function = {"name": "get_weather", "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}

    def whole(self, reply, body):
        message = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            message["tool_calls"] = [self._call(key, json.dumps(a)) for key, a in reply.calls]
        reason = "tool_calls" if reply.calls else "stop"
        completion = self._envelope("chat.completion", message=message, finish_reason=reason)
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return {**completion, "id": new_id("chatcmpl"), "usage": usage}

    def events(self, reply, body):
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in reply.pieces)]
        for index, (call_id, arguments) in enumerate(reply.calls):
            text = json.dumps(arguments)
            deltas.append({"tool_calls": [{"index": index, **self._call(call_id, text[:5])}]})
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text[5:]}}]})
        choices = [{"delta": delta} for delta in deltas]
        choices.append({"delta": {}, "finish_reason": "tool_calls" if reply.calls else "stop"})
        key = new_id("chatcmpl")
        return [{**self._envelope("chat.completion.chunk", **c), "id": key} for c in choices]


class Responses:
    """Each step opens with reasoning, which must come back with the calls that it led to."""

    def read(self, body):
        items = body["input"]
        ids = [item["id"] for item in items if "id" in item]
        require(len(ids) == len(set(ids)), "an item id is used twice")
        said = [("system", body["instructions"])] if body.get("instructions") else []
        for item, following in zip(items, [*items[1:], {}], strict=True):
            require(None not in item.values(), "a field is null")
            match item.get("type", "message"):
                case "reasoning":
                    require(following.get("type") == "function_call", "reasoning leads to nothing")
                    require(item.get("encrypted_content"), "reasoning has lost its content")
                case "function_call":
                    if "id" in item:
                        require(
                            f"rs_{item['id'].split('_')[1]}" in ids, "a call lost its reasoning"
                        )
                    said.append(("call", (item["call_id"], item["arguments"])))
                case "function_call_output":
                    said.append(("result", (item["call_id"], text_of(item["output"]))))
                case "message":
                    role = "system" if item["role"] == "developer" else item["role"]
                    said.append((role, text_of(item["content"])))
                case kind:
                    require(False, f"unknown item type {kind}")
        return said

    def whole(self, reply, body):
        key = new_id("rs")
        output = [{"type": "reasoning", "id": key, "summary": [], "encrypted_content": "sealed"}]
        output += [
            {
                "type": "function_call",
                "id": f"fc_{key[3:]}_{at}",
                "call_id": call_id,
                "name": "get_weather",
                "arguments": json.dumps(arguments),
                "status": "completed",
            }
            for at, (call_id, arguments) in enumerate(reply.calls)
        ]
        if not reply.calls:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            message = {"type": "message", "role": "assistant", "status": "completed"}
            output = [{**message, "id": new_id("msg"), "content": content}]
        return {
            "id": new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": "scripted",
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def events(self, reply, body):
        response = self.whole(reply, body)
        started = {**response, "output": [], "status": "in_progress"}
        events = [{"type": "response.created", "response": started}]
        for at, item in enumerate(response["output"]):
            for stage in ("added", "done"):
                kind = f"response.output_item.{stage}"
                events.append({"type": kind, "output_index": at, "item": item})
        events.append({"type": "response.completed", "response": response})
        return [{**event, "sequence_number": at} for at, event in enumerate(events)]
