"""Group commit: all that was decided during one write goes into the next."""

import asyncio
from collections.abc import Callable

import structlog

from gangyard.errors import UnavailableError
from gangyard.model.workloads import Workload
from gangyard_admission.shell.embedded.store import Batch, Record, Store
from gangyard_admission.shell.published import Published

log = structlog.get_logger()

_RETRY_SECONDS = 0.5


class Journal:
    """A turn adds to `staged`, and `seal` lets it go together with what the core made of it.

    The core can't take a decision back, so a write that fails is repeated until it succeeds.
    """

    def __init__(
        self, store: Store, published: Published, on_recorded: Callable[[list[Workload]], None]
    ) -> None:
        self.staged = Batch()
        # It may stage more, which then becomes durable together with these records.
        self.on_sealing: Callable[[list[Record]], None] = lambda records: None
        self._store = store
        self._published = published
        self._on_recorded = on_recorded
        self._sealed = Batch()
        self._decisions: list[Workload] = []
        self._seals = 0
        self._durable_seals = 0
        self._failure = ""
        self._has_work = asyncio.Event()
        self._tried = asyncio.Event()

    @property
    def is_writing(self) -> bool:
        return self._durable_seals < self._seals

    def seal(self, decisions: list[Workload]) -> None:
        """`on_recorded` gets `decisions` once they are durable."""
        if self.staged:
            self.on_sealing(self.staged.records)
            self._sealed.extend(self.staged)
            self._decisions += decisions
            self.staged = Batch()
            self._seals += 1
            self._has_work.set()

    def require_writable(self) -> None:
        if self._failure:
            raise UnavailableError(self._failure)

    async def durable(self) -> None:
        """Waits until all that is sealed is durable and published, or a write fails."""
        seals = self._seals
        while self._durable_seals < seals:
            self.require_writable()
            await self._tried.wait()

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            batch, self._sealed = self._sealed, Batch()
            decisions, self._decisions = self._decisions, []
            seals = self._seals
            await self._write(batch)
            for record in batch.records:
                if record.deleted:
                    self._published.retract(record.workload)
                else:
                    self._published.publish(record.workload)
            self._durable_seals = seals
            self._report("")
            # Last, so that the callers are answered before the pass that this causes.
            self._on_recorded(decisions)

    async def _write(self, batch: Batch) -> None:
        while True:
            try:
                return await self._store.write(batch, self._published.revision + len(batch.records))
            except UnavailableError as error:
                self._report(str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    def _report(self, failure: str) -> None:
        if failure and failure != self._failure:
            log.error("changes are refused until the store can be written", error=failure)
        elif self._failure and not failure:
            log.info("the store can be written again")
        self._failure = failure
        self._tried.set()
        self._tried.clear()
