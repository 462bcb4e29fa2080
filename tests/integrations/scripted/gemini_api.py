"""Gemini's generateContent. Calls have no ids, and the first of a step is signed."""

import json

from tests.integrations.scripted.script import require, text_of


class Gemini:
    def read(self, body):
        system = body.get("systemInstruction")
        said = [("system", text_of(system["parts"]))] if system else []
        waiting, previous, unsigned = [], None, False
        for content in body["contents"]:
            role, parts = content["role"], content.get("parts")
            require(role in ("user", "model") and parts, "a message is empty or has no role")
            calls = [part for part in parts if "functionCall" in part]
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            require(len(results) == len(waiting), "the calls and their results differ in number")
            require(not calls or previous == "user", "a call does not follow the user")
            for text in (part["text"] for part in parts if "text" in part):
                said.append(("user" if role == "user" else "assistant", text))
                unsigned = unsigned and role != "user"
            for at, result in zip(waiting, results, strict=True):
                require(result.get("name"), "a result has no name")
                said.append(("result", (at, " ".join(map(str, result["response"].values())))))
            unsigned = unsigned or bool(calls and "thoughtSignature" not in calls[0])
            waiting, previous = list(range(len(said), len(said) + len(calls))), role
            for at, call in zip(waiting, calls, strict=True):
                said.append(("call", (at, json.dumps(call["functionCall"]["args"]))))
        require(not unsigned, "a call of this turn has lost its signature")
        return said

    def _calls(self, reply):
        parts = [{"functionCall": {"name": "get_weather", "args": a}} for _, a in reply.calls]
        return [{**parts[0], "thoughtSignature": "c2lnbmVk"}, *parts[1:]] if parts else []

    def _response(self, parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    def whole(self, reply, body):
        return self._response(self._calls(reply) or [{"text": reply.text}], finishReason="STOP")

    def events(self, reply, body):
        if reply.calls:
            return [self.whole(reply, body)]
        *first, last = [{"text": piece} for piece in reply.pieces]
        return [*(self._response([p]) for p in first), self._response([last], finishReason="STOP")]
