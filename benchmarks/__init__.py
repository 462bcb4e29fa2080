"""chatkeep's speed, beside its peers and the bare clients. Run `python -m benchmarks --help`."""

import os
import warnings

# No framework may trace, report or look for a newer version of itself.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_BANNER="1",
    DO_NOT_TRACK="1",
)
warnings.filterwarnings("ignore", message=".*(deprecated|sunset)")
