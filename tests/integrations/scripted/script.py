"""What the model says, whatever the API. It shares no code with chatkeep."""

import re
from dataclasses import dataclass, field
from itertools import count

_numbers = count(1)


class RefusedError(Exception):
    """The request breaks a rule of the provider."""


def require(condition, rule):
    if not condition:
        raise RefusedError(rule)


def new_id(prefix):
    return f"{prefix}_{next(_numbers):06}"


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)  # (id, arguments) of get_weather

    @property
    def pieces(self):
        return re.findall(r"\S+\s*", self.text)


def check_steps(said):
    """Every call is answered once, directly, and the model is given the last word."""
    waiting, seen, previous = [], set(), None
    for kind, value in said:
        if kind == "call":
            require(not waiting or previous != "result", "a call has no result")
            require(value[0] not in seen, "a call id is used twice")
            waiting.append(value[0])
            seen.add(value[0])
        elif kind == "result":
            require(value[0] in waiting, "a result has no call")
            waiting.remove(value[0])
        else:
            require(not waiting, "a call has no result")
            require(kind != "system" or previous in (None, "system"), "a system message is late")
        previous = kind
    require(not waiting, "a call has no result")
    require(previous in ("user", "result"), "the last message is not the user's or a result")
    first = next(kind for kind, _ in said if kind != "system")
    require(first == "user", "the first message is not the user's")


def reply_to(said):
    """`Weather in A and B?` calls a tool for both at once, and `A then B` in two steps."""
    asked = max(at for at, (kind, _) in enumerate(said) if kind == "user")
    question = said[asked][1]
    found = re.search(r"[Ww]eather in ([\w ]+)\?$", question)
    if not found:
        return Reply(f"You said: {question.splitlines()[-1]}")
    steps = [step.split(" and ") for step in found[1].split(" then ")]
    calls = [value[1] for kind, value in said[asked:] if kind == "call"]
    done = max((at for at, s in enumerate(steps, 1) if any(s[-1] in c for c in calls)), default=0)
    if done < len(steps):
        return Reply(calls=[(new_id("call"), {"city": city}) for city in steps[done]])
    results = [value[1] for kind, value in said[asked:] if kind == "result"]
    return Reply("Report: " + "; ".join(sorted(results[-len(steps[-1]) :])))


def text_of(content):
    if isinstance(content, list):
        return "\n".join(block.get("text", "") for block in content)
    return content or ""
