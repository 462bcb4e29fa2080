"""What the tests of several integrations share."""

import threading

from chatkeep import ChatMemory, open_store
from chatkeep.drivers.memory import MemoryDriver


def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    if city == "Atlantis":
        raise LookupError("no such city")
    return f"{city} is sunny"


def outline(messages):
    """Messages as short strings: a call by its arguments, and anything else by its text."""
    lines = []
    for message in messages:
        lines += [result.text for result in message.tool_results]
        if message.text and not message.tool_results:
            lines.append(message.text)
        lines += ["call " + call.arguments.split('"')[3] for call in message.tool_calls]
    return lines


def stored(store, memory_id="ada"):
    return outline(store.get_messages(memory_id))


def transcript(store, memory_id="ada"):
    return outline(ChatMemory(store, memory_id).history())


def weather_turn(city):
    return [f"Weather in {city}?", f"call {city}", f"{city} is sunny", f"Report: {city} is sunny"]


def watched_store():
    """A sync store, and a list that gets the thread of each of its round trips."""
    trips = []

    class Watched(MemoryDriver):
        async def load(self, *arguments):
            trips.append(threading.current_thread())
            return await super().load(*arguments)

        async def commit(self, *arguments):
            trips.append(threading.current_thread())
            return await super().commit(*arguments)

    return open_store("memory://", driver=Watched), trips
