"""Reads a file that a running service comes back to."""

import stat
from pathlib import Path

from gangyard.errors import InvalidInputError

MAX_BYTES = 8 * 2**20


def read_source_file(path: Path, label: str = "") -> bytes:
    """Raises InvalidInputError, which calls the file `label` if there is one."""
    name = label or path
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InvalidInputError(f"{name}: is not a regular file")
        if status.st_size > MAX_BYTES:
            raise InvalidInputError(f"{name}: is larger than {MAX_BYTES // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"{name}: {error.strerror}") from None
    except ValueError:
        raise InvalidInputError(f"{name}: is not a valid path") from None
