"""An Agents SDK agent that remembers. Needs chatkeep[agents] and OPENAI_API_KEY."""

from agents import Agent, Runner, function_tool

from chatkeep import MessageWindow, open_store
from chatkeep.integrations.openai_agents import ChatkeepSession


@function_tool
def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"{city} is sunny"


agent = Agent("assistant", instructions="Be brief.", tools=[get_weather], model="gpt-6.1-sol")

with open_store("sqlite:///chat.db") as store:
    session = ChatkeepSession(store, "user-42", MessageWindow(20))
    for question in ("What is the weather in Oslo?", "Which city did I ask about?"):
        print(Runner.run_sync(agent, question, session=session).final_output)
