"""LlamaIndex's chat stores."""

import redis
import sqlalchemy
from llama_index.core.llms import ChatMessage
from llama_index.storage.chat_store.postgres import PostgresChatStore
from llama_index.storage.chat_store.redis import RedisChatStore
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import sessionmaker

from benchmarks.contenders.base import LIMIT, Contender


class _ChatStore(Contender):
    async def turn(self, chat, turn):
        self.store.add_message(chat, ChatMessage(**turn.asked[0]))
        window = self.store.get_messages(chat)[-LIMIT:]
        self.store.add_message(chat, ChatMessage(**turn.answered[0]))
        return window


class _Awaited(_ChatStore):
    async def turn(self, chat, turn):
        await self.store.async_add_message(chat, ChatMessage(**turn.asked[0]))
        window = (await self.store.aget_messages(chat))[-LIMIT:]
        await self.store.async_add_message(chat, ChatMessage(**turn.answered[0]))
        return window


class Redis(_ChatStore):
    name = "LlamaIndex Redis"

    async def open(self):
        self.client = self.stack.enter_context(redis.Redis.from_url(self.place.url))
        self.store = RedisChatStore(
            self.place.url, redis_client=self.client, aredis_client=self.async_redis()
        )

    async def seed(self, chat, items):
        self.client.rpush(chat, *(ChatMessage(**item).model_dump_json() for item in items))


class RedisAsync(_Awaited, Redis):
    pass


class Postgres(_ChatStore):
    name = "LlamaIndex Postgres"

    async def open(self):
        engine = sqlalchemy.create_engine(self.sql_url("psycopg"))
        self.stack.callback(engine.dispose)
        sessions = sessionmaker(engine), async_sessionmaker(self.async_engine())
        self.store = PostgresChatStore(*sessions, table_name="llamaindex")

    async def seed(self, chat, items):
        self.store.set_messages(chat, [ChatMessage(**item) for item in items])


class PostgresAsync(_Awaited, Postgres):
    pass
