"""Feeds the ledger, saves it now and then, and brings it up to date after a restart."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import structlog
from msgspec.structs import replace

from gangyard.errors import GangyardError, PreconditionError
from gangyard.model.workloads import Workload
from gangyard.runtime.clock import now_ms
from gangyard_admission.core.ledger import HOUR_MS, Entitle, Ledger, Posting
from gangyard_admission.core.ledger_clerk import Clerk
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.usage import pages
from gangyard_admission.shell.usage.archive import Archive
from gangyard_admission.shell.usage.head import Snapshot, encode_head, ledger_of, snapshot_of
from gangyard_admission.shell.usage.pages import Head, Span
from gangyard_admission.shell.usage.report import Books
from gangyard_admission.shell.usage.shelf import HEAD, Shelf, Shelved

log = structlog.get_logger()

_SAVE_SECONDS = 60.0
_LAST_SAVE_SECONDS = 3
# A successor's clock may be a little behind.
_MAX_CLOCK_SKEW_MS = 60_000


class Keeper:
    """A cluster's ledger that can't be read is left as it is, and holds up no scheduling."""

    def __init__(self, engine: Engine, published: Published, shelf: Shelf) -> None:
        self._engine, self._published, self._shelf = engine, published, shelf
        self._clerk = Clerk(Ledger(0))
        self._archive: Archive | None = None
        self._began_at = self._serial = 0
        self._saved: object = None
        self._gaps: tuple[Span, ...] = ()
        self._unheard: list[tuple[Workload, bool]] = []
        self._failure = ""

    @property
    def is_recording(self) -> bool:
        return not (self._failure or self._is_ahead())

    async def open(self) -> None:
        """Call once the backend has loaded the workloads."""
        try:
            shelved = await self._shelf.read()
            archive = await asyncio.to_thread(self._restore, shelved)
        except GangyardError as error:
            if self._shelf.keeps_postings:  # It would miss changes that it relies on having.
                raise
            self._complain(f"usage is not being recorded: {error}")
            return
        async with self._engine.turn() as core:
            quotas = core.entitlements.changes(self._clerk.ledger.quotas, afresh=True)
            records = [_with_its_end(each, core.get(each.uid)) for each in self._published.scan()]
        self._shelf.follow(self._hear)
        # A long outage has many hours to fill in, and the Lease must be renewed meanwhile.
        self._append(await asyncio.to_thread(self._recover, records, quotas, now_ms()))
        self._archive, self._failure = archive, ""
        self._hear(self._unheard)
        self._unheard = []

    def follow_quotas(self) -> None:
        """Call inside the turn of each pass, before its changes are persisted."""
        if self._archive:
            changes = self._engine.core.entitlements.changes(self._clerk.ledger.quotas)
            self._append(self._clerk.post(changes))

    async def run(self) -> None:
        try:
            while True:
                await self.save()
                await asyncio.sleep(_SAVE_SECONDS)
                if not self._archive:
                    await self.open()
        except asyncio.CancelledError:
            if self._archive and not self._shelf.keeps_postings:
                with suppress(GangyardError, TimeoutError):
                    async with asyncio.timeout(_LAST_SAVE_SECONDS):
                        await self._write_head(self._snapshot())
            raise

    async def save(self) -> None:
        if not (archive := self._archive):
            return
        began_at, snapshot = now_ms(), self._snapshot()
        over = {at: s for at, s in snapshot.sheets.items() if at + HOUR_MS <= snapshot.as_of}
        # Work that vanishes while nobody watches is charged for as long as the head saw it.
        must_tell_time = snapshot.holdings and not self._shelf.keeps_postings
        try:
            is_changed = over or must_tell_time or _version(snapshot) != self._saved
            if is_changed or await self._shelf.has_lost(HEAD):
                await self._write_head(snapshot)
            self._shelf.saved_until = began_at
            # Only now are these hours final: a successor starts from after them.
            await archive.file(over)
            for start in over:
                del self._clerk.ledger.sheets[start]
            await archive.age(snapshot.as_of)
            await archive.mend()
            self._failure = ""
        except GangyardError as error:
            self._complain(f"the ledger can't be saved, so a restart would lose usage: {error}")

    def books(self) -> Books:
        """All that is known, up to now. It may be read in another thread."""
        if not self._archive:
            raise PreconditionError(self._failure)
        ledger, filed_until = self._clerk.ledger, self._archive.end
        hours = {at: s for at, s in ledger.settled(now_ms()).items() if at >= filed_until}
        self._check_clock()
        filed = self._archive.current()
        return Books(self._began_at, ledger.now, filed, hours, self._failure, self._gaps)

    def _restore(self, shelved: Shelved) -> Archive:
        stored = dict(shelved.pages)
        head = pages.decode(HEAD, stored.pop(HEAD), Head) if HEAD in stored else None
        archive = Archive(self._shelf, stored)
        if head:
            ledger, self._began_at, self._serial = ledger_of(head), head.began_at, head.serial
            self._gaps = archive.gaps(head.filed, head.gaps)
        else:
            times = [each.at for _, postings in shelved.postings for each in postings]
            ledger = Ledger(max(min(times, default=now_ms()), archive.end))
            self._began_at = min([ledger.now, *(page.starts[0] for page in archive.current())])
            # No page is filed before a head has been written.
            self._gaps = (Span("head", archive.end, now_ms()),) if stored else ()
        for serial, postings in shelved.postings:
            for posting in postings if serial > self._serial else ():
                ledger.post(posting)
            self._serial = max(self._serial, serial)
        for gap in self._gaps:
            log.warning("the ledger has a gap, which `gangyard usage` explains", **gap._asdict())
        self._clerk = Clerk(ledger)
        return archive

    def _recover(self, records: list[Workload], quotas: list[Entitle], now: int) -> list[Posting]:
        clerk, ledger = self._clerk, self._clerk.ledger
        # Queues that the ledger has not heard of are taken to have had today's quota.
        postings = clerk.post(replace(q, at=0) for q in quotas if q.pool not in ledger.quotas)
        postings += (clerk.align if self._shelf.keeps_postings else clerk.catch_up)(records, now)
        postings += clerk.post(quotas)
        ledger.settled(now)
        return postings

    def _hear(self, changes: Iterable[tuple[Workload, bool]]) -> None:
        if self._archive:
            self._append(self._clerk.hear(changes, now_ms()))
        else:
            self._unheard += changes

    def _append(self, postings: list[Posting]) -> None:
        if postings:
            self._serial += 1
            self._shelf.append(self._serial, postings)

    def _snapshot(self) -> Snapshot:
        assert self._archive
        self._check_clock()
        snapshot = snapshot_of(self._clerk.ledger, now_ms(), self._began_at, self._serial)
        return snapshot._replace(filed=self._archive.spans(), gaps=self._gaps)

    def _is_ahead(self) -> bool:
        return self._clerk.ledger.now > now_ms() + _MAX_CLOCK_SKEW_MS

    def _check_clock(self) -> None:
        """The ledger's time never runs backwards, so it stands still until the clock catches up."""
        until = self._clerk.ledger.now
        if self._is_ahead() and not any(g.kind == "clock" and g.end == until for g in self._gaps):
            log.warning("usage is not being recorded: the clock was set back", until=until)
            self._gaps += (Span("clock", now_ms(), until),)

    async def _write_head(self, snapshot: Snapshot) -> None:
        data = await asyncio.to_thread(
            encode_head, snapshot, must_fit=not self._shelf.keeps_postings
        )
        await self._shelf.write_head(data, snapshot.serial)
        self._saved = _version(snapshot)

    def _complain(self, failure: str) -> None:
        if failure != self._failure:
            log.warning(failure)
        self._failure = failure


def _with_its_end(durable: Workload, decided: Workload | None) -> Workload:
    """A job that ended during an outage has yet to be recorded so, and tells when it did."""
    return decided if decided and decided.status.outcome else durable


def _version(snapshot: Snapshot) -> object:
    """All of a head that does not follow from the passing of time."""
    return snapshot.serial, snapshot.filed, snapshot.gaps
