"""A tool loop that remembers, with no framework. Needs chatkeep[openai] and OPENAI_API_KEY."""

import json

from openai import OpenAI

from chatkeep import Message, MessageWindow, open_store
from chatkeep.integrations import remember

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]


def get_weather(city: str) -> str:
    return f"{city} is sunny"


with OpenAI() as client, open_store("sqlite:///chat.db") as store:

    @remember(store, MessageWindow(20), system="Be brief.")
    def chat(**prompt):
        completion = client.chat.completions.create(model="gpt-6.1-sol", tools=TOOLS, **prompt)
        return completion.choices[0].message

    for question in ("What is the weather in Oslo?", "Which city did I ask about?"):
        reply = chat("user-42", question)
        while reply.tool_calls:
            results = [
                Message.tool(call.id, get_weather(**json.loads(call.function.arguments)))
                for call in reply.tool_calls
            ]
            reply = chat("user-42", results)
        print(reply.content)
