"""The SQLite file. docs/embedded.md describes its format."""

import sqlite3
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gangyard.errors import PreconditionError
from gangyard.manifests import Json, ObjectRef
from gangyard.model.reports import UsageHistory
from gangyard.model.value import Value
from gangyard.model.workloads import Workload
from gangyard.runtime.database import Database, Result
from gangyard_admission.core.entry import LocalKey
from gangyard_admission.core.ledger import Posting
from gangyard_admission.shell.usage.shelf import Shelved

MIGRATIONS = (
    """
    CREATE TABLE workloads (
        sequence INTEGER PRIMARY KEY,
        request TEXT NOT NULL,
        json TEXT NOT NULL
    );
    CREATE TABLE objects (
        kind TEXT NOT NULL,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (kind, namespace, name)
    );
    CREATE TABLE histories (
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (namespace, name)
    );
    CREATE TABLE started (
        name TEXT NOT NULL PRIMARY KEY,
        request TEXT NOT NULL
    );
    CREATE TABLE watch (
        history_id TEXT NOT NULL,
        revision INTEGER NOT NULL
    )
    """,
    # Format 1's readers would drop slices, pod rules and the like, and so break hard constraints.
    "",
    """
    CREATE TABLE ledger_pages (
        name TEXT NOT NULL PRIMARY KEY,
        data BLOB NOT NULL
    );
    CREATE TABLE ledger_postings (
        serial INTEGER PRIMARY KEY,
        json TEXT NOT NULL
    )
    """,
)

# A write inserts into this view, which is no part of the file, and so takes just one statement.
# After each statement the thread would have to wait for the GIL, while the scheduler is busy.
_CHANGES = """
    CREATE TEMP VIEW changes (target, a, b, c, value) AS SELECT 0, 0, 0, 0, 0;
    CREATE TEMP TRIGGER put INSTEAD OF INSERT ON changes WHEN NEW.value IS NOT NULL BEGIN
        REPLACE INTO workloads SELECT NEW.a, NEW.b, NEW.value WHERE NEW.target = 'workloads';
        REPLACE INTO objects SELECT NEW.a, NEW.b, NEW.c, NEW.value
            WHERE NEW.target = 'objects';
        REPLACE INTO histories SELECT NEW.a, NEW.b, NEW.value WHERE NEW.target = 'histories';
        REPLACE INTO started SELECT NEW.a, NEW.value WHERE NEW.target = 'started';
        REPLACE INTO ledger_postings SELECT NEW.a, NEW.value WHERE NEW.target = 'postings';
        UPDATE watch SET revision = NEW.value WHERE NEW.target = 'watch';
    END;
    CREATE TEMP TRIGGER remove INSTEAD OF INSERT ON changes WHEN NEW.value IS NULL BEGIN
        DELETE FROM workloads WHERE NEW.target = 'workloads' AND sequence = NEW.a;
        DELETE FROM objects WHERE NEW.target = 'objects'
            AND (kind, namespace, name) = (NEW.a, NEW.b, NEW.c);
        DELETE FROM histories WHERE NEW.target = 'histories'
            AND (namespace, name) = (NEW.a, NEW.b);
    END
"""
# A connection keeps a prepared statement for each number of rows that it has lately seen.
# Each row takes five variables, and SQLite before 3.32 allows 999.
_ROWS_IN_A_STATEMENT = 199

_encode = msgspec.json.Encoder().encode


class Record(Value, frozen=True):
    """`request` is a digest of the submission or manifest that last set the workload's spec."""

    workload: Workload
    request: str
    deleted: bool = False


@dataclass
class Batch:
    """Changes that become durable together. None deletes."""

    records: list[Record] = field(default_factory=list)
    objects: dict[ObjectRef, bytes | None] = field(default_factory=dict)
    histories: dict[LocalKey, UsageHistory | None] = field(default_factory=dict)
    started: dict[str, str] = field(default_factory=dict)
    postings: dict[int, list[Posting]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.records or self.objects or self.histories or self.started or self.postings)

    def extend(self, later: "Batch") -> None:
        self.records += later.records
        self.objects |= later.objects
        self.histories |= later.histories
        self.started |= later.started
        self.postings |= later.postings


class Contents(NamedTuple):
    """`started` has the request of each workload that was given in the files of a start."""

    records: list[Record]
    objects: dict[ObjectRef, bytes]
    histories: dict[LocalKey, UsageHistory]
    started: dict[str, str]
    history_id: str
    revision: int


class Store:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, MIGRATIONS, "admission")

    async def open(self) -> Contents:
        await self._database.open()
        await self._database.transact(lambda database: database.executescript(_CHANGES))
        return await self._reading(_read)

    async def close(self) -> None:
        await self._database.close()

    async def write(self, batch: Batch, revision: int) -> None:
        """One transaction, which may be repeated. `revision` is that of watches after it."""
        await self._database.transact(lambda database: _write(database, batch, revision))

    async def objects(self, kind: str) -> list[Json]:
        query = "SELECT json_group_array(json(json)) FROM objects WHERE kind = ?"
        (text,) = await self._database.transact(lambda db: db.execute(query, (kind,)).fetchone())
        return msgspec.json.decode(text, type=list[Json])

    async def ledger(self) -> Shelved:
        def read(database: sqlite3.Connection) -> Shelved:
            decode = msgspec.json.Decoder(list[Posting]).decode
            rows = database.execute("SELECT * FROM ledger_postings ORDER BY serial")
            postings = [(serial, decode(text)) for serial, text in rows]
            return Shelved(dict(database.execute("SELECT * FROM ledger_pages")), postings)

        return await self._reading(read)

    async def write_ledger_page(self, name: str, data: bytes | None, serial: int = 0) -> None:
        """None deletes it. The postings up to `serial` go in the same transaction."""

        def write(database: sqlite3.Connection) -> None:
            database.execute("DELETE FROM ledger_postings WHERE serial <= ?", (serial,))
            database.execute("DELETE FROM ledger_pages WHERE name = ?", (name,))
            if data is not None:
                database.execute("INSERT INTO ledger_pages VALUES (?, ?)", (name, data))

        await self._database.transact(write)

    async def _reading(self, read: Callable[[sqlite3.Connection], Result]) -> Result:
        def checked(connection: sqlite3.Connection) -> Result:
            try:
                return read(connection)
            except (sqlite3.Error, msgspec.DecodeError) as error:
                raise PreconditionError(f"can't read {self._database.path}: {error}") from error

        return await self._database.transact(checked)


def _read(database: sqlite3.Connection) -> Contents:
    watch = database.execute("SELECT history_id, revision FROM watch").fetchone()
    if watch is None:
        watch = uuid.uuid4().hex[:16], 0
        database.execute("INSERT INTO watch VALUES (?, ?)", watch)
    workload = msgspec.json.Decoder(Workload).decode
    history = msgspec.json.Decoder(UsageHistory).decode
    rows = database.execute
    return Contents(
        [Record(workload(text), request) for _, request, text in rows("SELECT * FROM workloads")],
        {ObjectRef(*key): text.encode() for *key, text in rows("SELECT * FROM objects")},
        {(space, name): history(text) for space, name, text in rows("SELECT * FROM histories")},
        dict(rows("SELECT * FROM started")),
        *watch,
    )


def _write(database: sqlite3.Connection, batch: Batch, revision: int) -> None:
    rows = [*_changes(batch), ("watch", None, None, None, revision)]
    # sqlite3 begins no transaction before WITH, and a lone statement needs none.
    if len(rows) > _ROWS_IN_A_STATEMENT:
        database.execute("BEGIN")
    for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
        some = rows[start : start + _ROWS_IN_A_STATEMENT]
        values = ", ".join(["(?, ?, ?, ?, ?)"] * len(some))
        statement = f"WITH given AS (VALUES {values}) INSERT INTO changes SELECT * FROM given"
        database.execute(statement, list(chain(*some)))


def _changes(batch: Batch) -> Iterator[tuple[Any, ...]]:
    """Rows of that view. One without a value deletes."""
    for sequence, record in {each.workload.sequence: each for each in batch.records}.items():
        text = None if record.deleted else _encode(record.workload).decode()
        yield "workloads", sequence, record.request, None, text
    for ref, body in batch.objects.items():
        yield "objects", ref.kind, ref.namespace, ref.name, body and body.decode()
    for (namespace, name), history in batch.histories.items():
        yield "histories", namespace, name, None, history and _encode(history).decode()
    for name, request in batch.started.items():
        yield "started", name, None, None, request
    for serial, postings in batch.postings.items():
        yield "postings", serial, None, None, _encode(postings).decode()
