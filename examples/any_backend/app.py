"""One app for every backend: only its configuration says where conversations are kept.

python app.py ada "Hello"
CHATKEEP_URL=redis://localhost python app.py ada "Hello"
"""

import sys
from pathlib import Path

from chatkeep import load_config


def model(messages: list[dict[str, str]]) -> dict[str, str]:
    """Stands in for `client.chat.completions.create`, so that the app needs no key."""
    heard = ", ".join(message["content"] for message in messages if message["role"] == "user")
    return {"role": "assistant", "content": f"I remember: {heard}"}


def main(user: str, *questions: str) -> None:
    config = load_config(Path(__file__).with_name("chatkeep.toml"))
    with config.open_store() as store:
        memory = config.memory(store, user)
        for question in questions:
            memory.add({"role": "user", "content": question})
            reply = model(**memory.prompt())
            memory.add(reply)
            print(reply["content"])


if __name__ == "__main__":
    main(*sys.argv[1:])
