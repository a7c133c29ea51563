"""The CA and the token that flags and the environment give."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gangyard.runtime.credentials import Credentials


@dataclass(frozen=True)
class Login:
    ca_file: Path | None = None
    token_file: Path | None = None

    def credentials(self, of_cluster: "Credentials | None" = None) -> "Credentials":
        """A cluster knows its own CA better than the environment does, but not who the user is."""
        from gangyard.runtime.credentials import ANONYMOUS, Credentials

        found = of_cluster or ANONYMOUS
        ca = self.ca_file or found.ca or _path_in("GANGYARD_CA_FILE")
        token = (
            self.token_file
            or _path_in("GANGYARD_TOKEN_FILE")
            or os.environ.get("GANGYARD_TOKEN")
            or found.token
        )
        return Credentials(ca, token, found.server_name if ca else None)


def _path_in(variable: str) -> Path | None:
    return Path(value) if (value := os.environ.get(variable)) else None
