"""What the controllers of all kinds of job have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from gangyard.errors import GangyardError, InvalidInputError, PreconditionError
from gangyard.kube.client import ApiError, is_overtaken
from gangyard.kube.containment import contained
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

Key = TypeVar("Key")

_WORKERS = 8


class WorkloadsByJob(dict[Key, dict[Tracked, None]]):
    """Oldest first. A job has several only until those of its namesakes are deleted."""

    def follow(self, key: Key, tracked: Tracked) -> None:
        workloads = self.setdefault(key, {})
        workloads[tracked] = None
        if tracked.gone:
            del workloads[tracked]
            if not workloads:
                del self[key]


@contextmanager
def faults_reported(
    key: Key, refused: set[Key], warn: Callable[[str, str], None]
) -> Iterator[None]:
    """A misconfigured job joins `refused` until something changes. Any other fault is retried."""
    try:
        yield
    except InvalidInputError as error:
        refused.add(key)
        warn("Misconfigured", str(error))
    except (ApiError, PreconditionError) as error:
        if not is_overtaken(error):
            warn("FailedUpdate", str(error))
        raise


async def at_the_start(tend: Callable[[Key], Awaitable[None]], keys: Iterable[Key]) -> None:
    """A few at a time. What fails is left to the controller, which comes to every key anyway."""
    due = iter(keys)

    async def work() -> None:
        for key in due:
            with contained("Workload", str(key)), suppress(ApiError, GangyardError):
                await tend(key)
            await asyncio.sleep(0)

    await asyncio.gather(*(work() for _ in range(_WORKERS)))
