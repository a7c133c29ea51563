from contextlib import closing

import pytest

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.runtime.database import Database, open_database

FIRST = "CREATE TABLE racks (name TEXT); INSERT INTO racks VALUES ('r1')"
SECOND = "ALTER TABLE racks ADD COLUMN height INTEGER DEFAULT 42;"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder?" / "state.db"


def read(path, migrations, query="SELECT * FROM racks"):
    with closing(open_database(path, migrations)) as database:
        return database.execute(query).fetchall()


def test_each_migration_runs_once(path):
    assert read(path, [FIRST]) == [("r1",)]
    assert read(path, [FIRST, SECOND]) == read(path, [FIRST, SECOND]) == [("r1", 42)]
    assert read(path, [FIRST, SECOND], "PRAGMA user_version") == [(2,)]


def test_a_migration_may_end_in_a_comment(path):
    assert read(path, [f"{FIRST} -- The first rack."], "PRAGMA user_version") == [(1,)]


def test_commits_are_synced_to_a_log(path):
    assert read(path, [FIRST], "PRAGMA journal_mode") == [("wal",)]
    assert read(path, [FIRST], "PRAGMA synchronous") == [(2,)]


def test_a_failed_migration_leaves_the_format_before_it(path):
    with pytest.raises(PreconditionError, match="no such table"):
        open_database(path, [FIRST, "DELETE FROM racks; DELETE FROM missing"])
    assert read(path, [FIRST]) == [("r1",)]


def test_a_newer_format_is_refused_untouched(path):
    read(path, [FIRST, SECOND])
    before = path.read_bytes()
    with pytest.raises(PreconditionError, match=r"has format 2, .* up to 1"):
        open_database(path, [FIRST])
    assert path.read_bytes() == before


def test_an_open_file_is_locked_whether_new_or_not(path):
    for _ in ("new", "existing"):
        with (
            closing(open_database(path, [FIRST])),
            pytest.raises(PreconditionError, match="in use by another"),
        ):
            open_database(path, [FIRST])


def test_another_kind_of_file_is_refused_untouched(tmp_path):
    path = tmp_path / "notes.db"
    path.write_text("my notes\n" * 100)
    with pytest.raises(PreconditionError, match=r"notes\.db: file is not a database"):
        open_database(path, [FIRST])
    assert path.read_text() == "my notes\n" * 100


def test_a_file_in_place_of_the_folder_is_named(path):
    path.parent.touch()
    with pytest.raises(PreconditionError, match=r"can't open .*state\.db"):
        open_database(path, [FIRST])


async def test_a_transaction_commits_whole_or_not_at_all_until_the_close(path):
    def add(name, table):
        def work(connection):
            connection.execute("INSERT INTO racks VALUES (?)", (name,))
            return connection.execute(f"SELECT count(*) FROM {table}").fetchone()

        return database.transact(work)

    database = Database(path, [FIRST], "rack")
    await database.open()
    with pytest.raises(UnavailableError, match="no such table"):
        await add("lost", "missing")
    assert await add("r2", "racks") == (2,)
    await database.close()
    with pytest.raises(UnavailableError, match="the rack service has stopped"):
        await add("late", "racks")
    assert read(path, [FIRST]) == [("r1",), ("r2",)]
