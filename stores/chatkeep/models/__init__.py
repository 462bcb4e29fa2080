"""Token counters, summarizers and an embedder. Each imports its library when it is made."""

from chatkeep.models.counters import HuggingFaceCounter, TiktokenCounter
from chatkeep.models.embedders import OnnxEmbedder
from chatkeep.models.summarizers import SUMMARY_PROMPT, AsyncOpenAISummarizer, OpenAISummarizer

__all__ = [
    "SUMMARY_PROMPT",
    "AsyncOpenAISummarizer",
    "HuggingFaceCounter",
    "OnnxEmbedder",
    "OpenAISummarizer",
    "TiktokenCounter",
]
