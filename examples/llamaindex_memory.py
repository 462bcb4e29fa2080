"""A LlamaIndex agent that remembers.

Needs chatkeep[llamaindex], llama-index-llms-openai and OPENAI_API_KEY.
"""

import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI

from chatkeep import MessageWindow, aio
from chatkeep.integrations.llamaindex import ChatkeepMemory


def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"{city} is sunny"


async def main() -> None:
    agent = FunctionAgent(tools=[get_weather], llm=OpenAI("gpt-6.1-sol"))
    async with aio.open_store("sqlite:///chat.db") as store:
        memory = ChatkeepMemory(store, "user-42", MessageWindow(20))
        for question in ("What is the weather in Oslo?", "Which city did I ask about?"):
            print(await agent.run(question, memory=memory))


asyncio.run(main())
