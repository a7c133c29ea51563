"""A service's SQLite file."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from gangyard.errors import PreconditionError, UnavailableError

Result = TypeVar("Result")


class Database:
    """One thread does all the work in order, so closing waits for a write that is under way."""

    def __init__(self, path: Path, migrations: Sequence[str], service: str) -> None:
        self.path = path
        self._migrations = migrations
        self._service = service
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=f"{service}-store")
        self._connection: sqlite3.Connection | None = None

    async def open(self) -> None:
        def work() -> None:
            self._connection = open_database(self.path, self._migrations)

        await self._in_thread(work)

    async def close(self) -> None:
        def work() -> None:
            if self._connection:
                self._connection.close()
                self._connection = None

        await asyncio.shield(self._in_thread(work))

    async def transact(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Commits what `work` did, or nothing if it raises. SQLite's errors are UNAVAILABLE."""

        def transaction() -> Result:
            if self._connection is None:
                raise UnavailableError(f"the {self._service} service has stopped")
            try:
                with self._connection:
                    return work(self._connection)
            except sqlite3.Error as error:
                raise UnavailableError(f"can't use {self.path}: {error}") from error

        return await self._in_thread(transaction)

    def _in_thread(self, work: Callable[[], Result]) -> asyncio.Future[Result]:
        return asyncio.wrap_future(self._thread.submit(work))


def open_database(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Locks the file for this process, and brings it to the newest format.

    The format version is the number of `migrations` (SQL scripts) that have run on it.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(path, timeout=0, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise PreconditionError(f"can't open {path}: {error}") from error
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            database.close()
            raise PreconditionError(
                f"{path} has format {version}, and this Gangyard reads formats up to "
                f"{len(migrations)}: run the newer release that wrote it"
            )
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA temp_store = MEMORY")
        # Some builds zero each freed page, which holds up all writes behind a large deletion.
        database.execute("PRAGMA secure_delete = FAST")
        for number, script in enumerate(migrations[version:], version + 1):
            database.executescript(f"BEGIN; {script}\n; PRAGMA user_version = {number}; COMMIT")
    except sqlite3.Error as error:
        database.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise PreconditionError(f"{path} is in use by another Gangyard process") from error
        raise PreconditionError(f"can't open {path}: {error}") from error
    return database
