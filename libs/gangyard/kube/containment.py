"""Keeps one object's fault from stopping the process, which would meet it again at each start."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from gangyard.errors import PreconditionError

log = structlog.get_logger()

_RESTART_SECONDS = 5.0


class contained:  # noqa: N801
    """For code that reads what users wrote. A CRD may have checked none of it."""

    __slots__ = ("_kind", "_name")

    def __init__(self, kind: str, name: object = "") -> None:
        self._kind, self._name = kind, name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if not isinstance(error, Exception):
            return False
        about = {"kind": self._kind, "name": str(self._name)}
        if isinstance(error, PreconditionError):  # Made on purpose, as after the Lease was lost.
            log.warning("can't handle an object", **about, error=str(error))
        else:
            log.exception("can't handle an object", **about)
        return True


async def kept_running(run: Callable[[], Awaitable[None]]) -> None:
    """The last resort, for a loop over objects that holds no state which a failure would spoil."""
    while True:
        try:
            return await run()
        except Exception as error:
            if ExceptionGroup("", [error]).subgroup(PreconditionError):
                raise  # A refusal to run, made on purpose.
            log.exception("a controller failed, and starts again", controller=run.__qualname__)
        await asyncio.sleep(_RESTART_SECONDS)
