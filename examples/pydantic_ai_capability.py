"""A pydantic-ai agent that remembers. Needs chatkeep[pydantic-ai,openai] and OPENAI_API_KEY."""

from pydantic_ai import Agent

from chatkeep import MessageWindow, open_store
from chatkeep.integrations.pydantic_ai import ChatkeepCapability


def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"{city} is sunny"


with open_store("sqlite:///chat.db") as store:
    memory = ChatkeepCapability(store, MessageWindow(20))
    agent = Agent("openai:gpt-6.1-sol", tools=[get_weather], capabilities=[memory])
    for question in ("What is the weather in Oslo?", "Which city did I ask about?"):
        print(agent.run_sync(question, conversation_id="user-42").output)
