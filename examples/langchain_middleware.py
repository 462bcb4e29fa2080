"""A LangChain agent that remembers. Needs chatkeep[langchain], langchain-openai, OPENAI_API_KEY."""

from langchain.agents import create_agent

from chatkeep import MessageWindow, open_store
from chatkeep.integrations.langchain import ChatkeepMiddleware


def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"{city} is sunny"


with open_store("sqlite:///chat.db") as store:
    memory = ChatkeepMiddleware(store, MessageWindow(20))
    agent = create_agent("openai:gpt-6.1-sol", [get_weather], middleware=[memory])
    for question in ("What is the weather in Oslo?", "Which city did I ask about?"):
        result = agent.invoke({"messages": question}, {"configurable": {"thread_id": "user-42"}})
        print(result["messages"][-1].text)
