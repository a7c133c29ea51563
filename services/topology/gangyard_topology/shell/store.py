"""The applied manifests as JSON, in SQLite."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from gangyard.common.v1 import common_pb2 as pb
from gangyard.errors import UnavailableError
from gangyard.manifests import ObjectRef
from gangyard.runtime.database import open_database
from gangyard.runtime.paging import key_before, take_page

Result = TypeVar("Result")

MIGRATIONS = (
    """
    CREATE TABLE objects (
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (kind, name)
    )
    """,
)


class ObjectStore:
    """One thread does all the work in order, so closing waits for a write that is under way."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="topology-store")
        self._database: sqlite3.Connection | None = None

    async def open(self) -> None:
        def work() -> None:
            self._database = open_database(self._path, MIGRATIONS)

        await self._in_thread(work)

    async def close(self) -> None:
        def work() -> None:
            if self._database:
                self._database.close()
                self._database = None

        await asyncio.shield(self._in_thread(work))

    async def put(
        self, objects: Sequence[tuple[ObjectRef, str]]
    ) -> list["pb.ApplyAction.ValueType"]:
        """Stores all of them durably, or none, and says what that did to each."""
        return await self._transact(lambda database: [_put(database, *each) for each in objects])

    async def delete(self, kind: str, name: str) -> bool:
        """Whether there was such an object."""
        query = "DELETE FROM objects WHERE kind = ? AND name = ?"
        return await self._transact(
            lambda database: database.execute(query, (kind, name)).rowcount > 0
        )

    async def page(self, kind: str, size: int, token: str) -> tuple[list[str], str]:
        def work(database: sqlite3.Connection) -> tuple[list[str], str]:
            query = "SELECT name, json FROM objects WHERE kind = ? AND name > ? ORDER BY name"
            with closing(database.execute(query, (kind, key_before(token)))) as rows:
                return take_page(rows, size, token, lambda text: len(text.encode()))

        return await self._transact(work)

    async def _transact(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        def transaction() -> Result:
            if self._database is None:
                raise UnavailableError("the topology service has stopped")
            try:
                with self._database:
                    return work(self._database)
            except sqlite3.Error as error:
                raise UnavailableError(f"can't use {self._path}: {error}") from error

        return await self._in_thread(transaction)

    def _in_thread(self, work: Callable[[], Result]) -> asyncio.Future[Result]:
        return asyncio.wrap_future(self._thread.submit(work))


def _put(database: sqlite3.Connection, ref: ObjectRef, text: str) -> "pb.ApplyAction.ValueType":
    key = (ref.kind, ref.name)
    row = database.execute("SELECT json FROM objects WHERE kind = ? AND name = ?", key).fetchone()
    if row == (text,):
        return pb.APPLY_ACTION_UNCHANGED
    database.execute("INSERT OR REPLACE INTO objects VALUES (?, ?, ?)", (*key, text))
    return pb.APPLY_ACTION_CONFIGURED if row else pb.APPLY_ACTION_CREATED
