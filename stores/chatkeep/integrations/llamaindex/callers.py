"""Who calls the memory. LlamaIndex's spans are named `Class.method-uuid`."""

from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.instrumentation.span import active_span_id

_ENGINE_METHODS = ("chat", "achat", "stream_chat", "astream_chat")
AGENT_START = "init_run"
AGENT_AFTER_TOOLS = "aggregate_tool_results"
AGENT_STEPS = (AGENT_START, "run_agent_step", "parse_agent_output", AGENT_AFTER_TOOLS)

# Classes and methods that were found to be LlamaIndex's. Any other may yet be defined.
_KNOWN_CHATS: set[tuple[str, str]] = set()


def current_span() -> str:
    """The id of the call that is in progress, or nothing."""
    return active_span_id.get() or ""


def current_method() -> str:
    """The name of LlamaIndex's method that is in progress, or nothing."""
    return current_span().rpartition(".")[2].partition("-")[0]


def is_engine_calling() -> bool:
    """Whether a chat of LlamaIndex's own is in progress. Those always go on to put their reply."""
    name = class_name, method = current_span().rpartition(".")[0], current_method()
    if name not in _KNOWN_CHATS and method in _ENGINE_METHODS and _is_built_in(class_name, method):
        _KNOWN_CHATS.add(name)
    return name in _KNOWN_CHATS


def _is_built_in(class_name: str, method: str) -> bool:
    kinds: list[type] = [BaseChatEngine]
    for kind in kinds:
        kinds += kind.__subclasses__()
    named = (getattr(kind, method) for kind in kinds if kind.__name__ == class_name)
    return any(function.__module__.startswith("llama_index.core.") for function in named)
