"""Keeping a request's cache markers within Claude's rules, in whichever dialect they come."""

from typing import Any, NamedTuple

from chatkeep.dialects.fields import Item, hint

_MOST_MARKERS = 4
# Where a message, or a block in it, holds further blocks.
_LISTS = ("content", "tool_calls", "thinking_blocks")
_BESIDE_CONTENT = frozenset((*_LISTS[1:], "data", "cache_control", "cachePoint"))
_THINKING = ("thinking", "redacted_thinking")


class _Marker(NamedTuple):
    """Anthropic's `cache_control` on a block, or Bedrock's `cachePoint`, which is a block."""

    node: Item
    siblings: list[Any]

    @property
    def settings(self) -> Any:
        return self.node.get("cache_control") or self.node["cachePoint"]

    def remove(self) -> None:
        if not self.node.pop("cache_control", None):
            self.siblings[:] = [block for block in self.siblings if block is not self.node]


def _markers(nodes: list[Any]) -> list[_Marker]:
    found = []
    for node in nodes:
        if not isinstance(node, dict):
            continue
        holder = data if isinstance(data := node.get("data"), dict) else node  # LangChain's
        for key in _LISTS:
            if key in holder and isinstance(inner := holder[key], list):
                found += _markers(inner)
        if node.get("cache_control") or node.get("cachePoint"):
            found.append(_Marker(node, nodes))
    return found


def has_markers(items: list[Item]) -> bool:
    """Whether any of the items has a cache marker."""
    for item in items:
        if type(item.get("content")) is list or not _BESIDE_CONTENT.isdisjoint(item):
            return bool(_markers(items))
    return False


def limit_markers(system: list[Item], items: list[Item]) -> None:
    """Leave at most four markers, in place: the system prompt's, and then the newest.

    Once old turns leave the window, the system prompt is the only prefix that is still cached.
    """
    standing, others = _markers(system), _markers(items)
    allowed = [marker for marker in others if marker.node.get("type") not in _THINKING]
    # One place is always left for the conversation, if it has a marker.
    kept = standing[-(_MOST_MARKERS - bool(allowed)) :]
    if room := _MOST_MARKERS - len(kept):
        kept += allowed[-room:]
    kept_ids = set(map(id, kept))
    for marker in standing + others:
        if id(marker) not in kept_ids:
            marker.remove()
    # A marker for an hour may not follow one for five minutes.
    follows_short = False
    for marker in kept:
        if hint(marker.settings, "ttl") != "1h":
            follows_short = True
        elif follows_short:
            del marker.settings["ttl"]
