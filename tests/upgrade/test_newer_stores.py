"""What a newer release has stored is refused and kept. tests/kube/test_crds.py has a cluster's."""

import sqlite3
from contextlib import closing

import pytest

from gangyard.errors import InvalidInputError, NewerFormatError, PreconditionError
from gangyard.runtime.database import open_database
from gangyard_admission.shell.kubernetes.volcano_jobs import state as volcano_job
from gangyard_topology.shell.closure_format import read_closures
from gangyard_topology.shell.sources.last_answers import FILE_NAME, LastAnswers
from tests.formats.catalog import STORES


def newer_store(path, migrations):
    open_database(path, [*migrations, "CREATE TABLE added (what)"]).close()
    return path.read_bytes()


@pytest.mark.parametrize("name", STORES)
def test_a_newer_sqlite_file_is_refused_and_unchanged(tmp_path, name):
    migrations, path = STORES[name][0], tmp_path / "store.db"
    before = newer_store(path, migrations)
    with pytest.raises(PreconditionError, match=f"format {len(migrations) + 1}.*newer release"):
        open_database(path, migrations)
    assert path.read_bytes() == before


async def test_newer_answers_of_sources_are_neither_used_nor_pruned(tmp_path):
    path = tmp_path / FILE_NAME
    newer_store(path, STORES["topology-sources"][0])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO answers VALUES ('ufm', '1'), ('other', '2')")
    before, answers = path.read_bytes(), LastAnswers(tmp_path)
    await answers.open(["ufm"])
    assert answers.get("ufm", int) is None
    await answers.put("ufm", 3)
    await answers.close()
    assert path.read_bytes() == before


def test_a_newer_format_of_another_shape_is_not_called_damaged():
    with pytest.raises(NewerFormatError, match=r"format 2.*newer release"):
        read_closures('{"version": 2, "closures": {"rack-1": []}}', "a ConfigMap")
    record = {volcano_job.RECORD_KEY: '{"format": 2, "succeeded": "0-7"}'}
    with pytest.raises(InvalidInputError, match="format 2, of a later Gangyard"):
        volcano_job.read_state(None, {volcano_job.RECORD_FIELD: record})
