"""Conversations as other programs keep them, for the importers to read.

A conversation here is a list of `{"role", "content"}` dicts. Each writer takes them by id.
"""

import csv
import io
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

_START = 1_750_000_000


def _time(seconds):
    return datetime.fromtimestamp(_START + seconds, UTC).isoformat()


def _linked(key, messages):
    """Each message's id, its parent's, its number and its fields."""
    for at, message in enumerate(messages):
        parent = f"{key}-{at - 1}" if at else None
        yield f"{key}-{at}", parent, at, message["role"], message["content"]


def _lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def _chatgpt(key, messages):
    mapping = {
        name: {
            "parent": parent,
            "message": {
                "id": name,
                "author": {"role": role},
                "create_time": _START + at,
                "content": {"content_type": "text", "parts": [text]},
            },
        }
        for name, parent, at, role, text in _linked(key, messages)
    }
    return {"id": key, "title": key, "mapping": mapping}


def _claude(key, messages):
    said = [
        {
            "uuid": name,
            "parent_message_uuid": parent,
            "sender": "human" if role == "user" else role,
            "created_at": _time(at),
            "content": [{"type": "text", "text": text}],
        }
        for name, parent, at, role, text in _linked(key, messages)
    ]
    return {"uuid": key, "name": key, "account": {"uuid": "ada"}, "chat_messages": said}


def _open_webui(key, messages):
    nodes = {
        name: {"id": name, "parentId": parent, "role": role, "content": text, "timestamp": at}
        for name, parent, at, role, text in _linked(key, messages)
    }
    return {"id": key, "user_id": "ada", "title": key, "chat": {"history": {"messages": nodes}}}


def _librechat(key, messages):
    said = [
        {
            "messageId": name,
            "parentMessageId": parent,
            "isCreatedByUser": role == "user",
            "createdAt": _time(at),
            "text": text,
        }
        for name, parent, at, role, text in _linked(key, messages)
    ]
    return {"conversationId": key, "title": key, "messages": said}


def _sharegpt(key, messages):
    return {
        "id": key,
        "conversations": [{"from": m["role"], "value": m["content"]} for m in messages],
    }


def _langchain(message):
    kind = "human" if message["role"] == "user" else "ai"
    return {"type": kind, "data": {"content": message["content"]}}


def _langchain_js(chats):
    sessions = {key: {"messages": [*map(_langchain, each)]} for key, each in chats.items()}
    return json.dumps({"": sessions})


def _rows(chats):
    return [
        {"id": name, "session_id": key, "role": role, "content": text, "created_at": _time(at)}
        for key, messages in chats.items()
        for name, _, at, role, text in _linked(key, messages)
    ]


def _csv(chats):
    rows, text = _rows(chats), io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _array_of(record):
    return lambda chats: json.dumps([record(*chat) for chat in chats.items()])


#: Each gives the text of a file.
FILES = {
    "ChatGPT": _array_of(_chatgpt),
    "Claude": _array_of(_claude),
    "Open WebUI": _array_of(_open_webui),
    "LibreChat": _array_of(_librechat),
    "ShareGPT": _array_of(_sharegpt),
    "LlamaIndex": lambda chats: json.dumps({"store": chats, "class_name": "SimpleChatStore"}),
    "LangChain.js": _langchain_js,
    "JSON Lines": lambda chats: _lines({"id": k, "messages": v} for k, v in chats.items()),
    "JSON rows": lambda chats: _lines(_rows(chats)),
    "CSV": _csv,
}


def _langchain4j(message):
    if message["role"] == "user":
        return {"type": "USER", "contents": [{"type": "TEXT", "text": message["content"]}]}
    return {"type": "AI", "text": message["content"]}


def _row_each(cells):
    def rows(chats):
        said = ((key, message) for key, messages in chats.items() for message in messages)
        return [(at, key, *cells(message)) for at, (key, message) in enumerate(said)]

    return rows


#: By system: its table, and the rows for it.
TABLES = {
    "langchain": (
        "message_store (id, session_id, message)",
        _row_each(lambda message: [json.dumps(_langchain(message))]),
    ),
    "openai-agents": (
        "agent_messages (id, session_id, message_data)",
        _row_each(lambda message: [json.dumps(message)]),
    ),
    "spring-ai": (
        "SPRING_AI_CHAT_MEMORY (timestamp, conversation_id, type, content)",
        _row_each(lambda message: [message["role"].upper(), message["content"]]),
    ),
    "langchain4j": (
        "chat_memory (memory_id, content)",
        lambda chats: [(k, json.dumps([*map(_langchain4j, v)])) for k, v in chats.items()],
    ),
}


def write_table(system, chats, path):
    """Make the SQLite database that `system` would have."""
    table, rows_of = TABLES[system]
    rows = rows_of(chats)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE {table}")
        marks = ", ".join("?" * len(rows[0]))
        database.executemany(f"INSERT INTO {table.split()[0]} VALUES ({marks})", rows)


def write_checkpoints(chats, path):
    """Make the database of LangGraph's SQLite saver, with one checkpoint for each thread."""
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph

    graph = StateGraph(MessagesState).add_node("model", lambda _: {}).add_edge(START, "model")
    with SqliteSaver.from_conn_string(str(path)) as saver:
        compiled = graph.compile(saver)
        for key, messages in chats.items():
            thread = {"configurable": {"thread_id": key}}
            compiled.update_state(thread, {"messages": messages}, "model")
