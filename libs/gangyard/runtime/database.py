"""Opens a service's SQLite file."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from gangyard.errors import PreconditionError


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
        for number, script in enumerate(migrations[version:], version + 1):
            database.executescript(f"BEGIN; {script}\n; PRAGMA user_version = {number}; COMMIT")
    except sqlite3.Error as error:
        database.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise PreconditionError(f"{path} is in use by another Gangyard process") from error
        raise PreconditionError(f"can't open {path}: {error}") from error
    return database
