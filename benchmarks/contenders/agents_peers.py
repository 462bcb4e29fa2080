"""The OpenAI Agents SDK's sessions, which are all asyncio."""

import resource
from abc import abstractmethod

import pymongo
import sqlalchemy
from agents import SQLiteSession
from agents.extensions.memory import MongoDBSession, RedisSession, SQLAlchemySession

from benchmarks.contenders.base import LIMIT, Contender


class _Session(Contender):
    def __init__(self, place):
        super().__init__(place)
        self.sessions = {}

    @abstractmethod
    def session(self, chat):
        """A new session object."""

    async def seed(self, chat, items):
        self.sessions[chat] = self.session(chat)
        await self.sessions[chat].add_items(items)

    async def turn(self, chat, turn):
        session = self.sessions[chat]
        await session.add_items(turn.asked)
        window = await session.get_items(LIMIT)
        await session.add_items(turn.answered)
        return window


class Redis(_Session):
    name = "Agents SDK RedisSession"

    async def open(self):
        self.client = self.async_redis()

    def session(self, chat):
        return RedisSession(chat, redis_client=self.client)


class Sqlite(_Session):
    name = "Agents SDK SQLiteSession"

    async def open(self):
        # Each session keeps a connection for each thread that it meets.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_000)), hard))

    def session(self, chat):
        session = SQLiteSession(chat, self.own_path())
        self.stack.callback(session.close)
        return session


class Sql(_Session):
    name = "Agents SDK SQLAlchemySession"

    async def open(self):
        self.engine = self.async_engine()
        tables = self.session("")._metadata
        for table in tables.tables.values():
            table.c.session_id.type = sqlalchemy.String(36)  # MySQL refuses one with no length
        async with self.engine.begin() as connection:
            await connection.run_sync(tables.create_all)

    def session(self, chat):
        return SQLAlchemySession(chat, engine=self.engine)


class Mongo(_Session):
    name = "Agents SDK MongoDBSession"

    async def open(self):
        self.client = pymongo.AsyncMongoClient(self.place.url, journal=True)
        self.stack.push_async_callback(self.client.close)

    def session(self, chat):
        return MongoDBSession(chat, client=self.client)
