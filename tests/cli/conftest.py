import json
import sys
from typing import NamedTuple

import pytest

from gangyard_cli.main import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which saves its start-up. A traceback fails the test."""
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer installs its own.
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gangyard", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run
