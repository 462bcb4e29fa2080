"""chatkeep for LangChain: middleware for agents, and a message history for chains."""

from chatkeep.plugins import missing_extra

try:
    from chatkeep.integrations.langchain.history import ChatkeepHistory
    from chatkeep.integrations.langchain.middleware import ChatkeepMiddleware
except ImportError as error:
    raise missing_extra("the LangChain integration", "langchain", error) from error

__all__ = ["ChatkeepHistory", "ChatkeepMiddleware"]
