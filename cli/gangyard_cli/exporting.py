"""Fetches an export of the live state, and writes it whole or not at all."""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import grpc

from gangyard.admission.v1.admission_pb2 import ExportStateRequest
from gangyard.admission.v1.admission_pb2_grpc import AdmissionServiceStub
from gangyard.errors import InvalidInputError, PreconditionError
from gangyard.runtime.rpc import open_blocking_channel, translated_errors
from gangyard_cli.commands.target import Target
from gangyard_cli.inputs import is_export


def export_to(path: Path | None, target: Target) -> None:
    """To stdout without a path."""
    if path is None:
        with TemporaryFile() as spool:
            _fetch(target, spool)
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)
        return
    try:
        if path.exists() and not path.is_file():
            raise InvalidInputError(f"{path}: is not a regular file")
        if path.exists() and path.stat().st_size and not is_export(path):
            raise InvalidInputError(f"{path}: is not an export, and would be overwritten")
        final = path.resolve()
        with TemporaryDirectory(prefix=".gangyard-", dir=final.parent) as folder:
            draft = Path(folder, "state")
            with draft.open("wb") as file:
                _fetch(target, file)
                file.flush()
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None


def _fetch(target: Target, file: IO[bytes]) -> None:
    address, credentials = target.address(), target.credentials()
    with (
        open_blocking_channel(address, credentials) as channel,
        translated_errors(address, credentials),
    ):
        try:
            for reply in AdmissionServiceStub(channel).ExportState(ExportStateRequest()):
                file.write(reply.lines)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
            raise PreconditionError(
                f"the server at {address} can't export: it is not admission, or an older release"
            ) from error
