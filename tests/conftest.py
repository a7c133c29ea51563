import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    folder = os.environ.get("GANGYARD_SHARED", "")
    if not (Path(folder) / "traces").is_dir():
        pytest.fail("set GANGYARD_SHARED to the folder with manifests/, traces/ and the scenarios")
    return Path(folder)
