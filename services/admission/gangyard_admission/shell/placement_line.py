"""Admission's line to placement: its fenced calls, the watch of capacity, and whether it is up."""

import asyncio
from collections.abc import AsyncIterator, Callable

import structlog
from msgspec.structs import replace

from gangyard.errors import GangyardError, UnavailableError
from gangyard.kube.lease import Election
from gangyard.model.placement import (
    CapacityChange,
    Fence,
    PlacementAnswer,
    PlacementCall,
    Sync,
    WhatIf,
)
from gangyard.ports import PlacementPort
from gangyard.runtime.clock import new_epoch

log = structlog.get_logger()

UNREACHABLE = "the placement service can't be reached"
_RETRY_SECONDS = 0.2


class PlacementLine:
    """It is up from the answer to a watch until that watch or any call fails.

    While it is down calls fail at once, so that no turn waits for placement.
    """

    def __init__(self, port: PlacementPort, has_pods: bool, election: Election | None) -> None:
        self._port, self._has_pods, self._election = port, has_pods, election
        self._own_epoch = new_epoch()
        self._fence = Fence(self.epoch, 0, 0)
        self._complaint = ""
        self._down = asyncio.Event()
        self._down.set()

    @property
    def epoch(self) -> int:
        """A replica's is known once it leads."""
        return (self._election and self._election.epoch) or self._own_epoch

    @property
    def is_up(self) -> bool:
        return not self._down.is_set()

    def require_up(self) -> None:
        if self._down.is_set():
            raise UnavailableError(UNREACHABLE)

    def require_lead(self) -> None:
        """Placement can refuse us only once a successor has synced."""
        if self._election:
            self._election.check()

    async def call(self, call: PlacementCall) -> PlacementAnswer:
        """Raises only UnavailableError."""
        self.require_up()
        try:
            return await self._send(call)
        except GangyardError as error:
            self._fail(error)
            raise UnavailableError(UNREACHABLE) from error

    async def run(
        self, on_connected: Callable[[], None], on_change: Callable[[CapacityChange], None]
    ) -> None:
        """Changes may have been missed before each `on_connected`."""
        while True:
            try:
                if self._election:
                    await self._election.require()
                changes = self._port.watch_capacity()
                await anext(changes)
            except GangyardError as error:
                self._fail(error)
            else:
                self._down.clear()
                on_connected()
                async with asyncio.TaskGroup() as group:
                    follower = group.create_task(self._follow(changes, on_change))
                    await self._down.wait()
                    follower.cancel()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(
        self, changes: AsyncIterator[CapacityChange], on_change: Callable[[CapacityChange], None]
    ) -> None:
        try:
            async for change in changes:
                on_change(change)
        except GangyardError as error:
            self._fail(error)
        self._down.set()

    async def _send(self, call: PlacementCall) -> PlacementAnswer:
        if isinstance(call, WhatIf):
            return await self._port.what_if(call)
        self.require_lead()
        if isinstance(call, Sync):
            call = replace(call, has_pods=self._has_pods)
            placement_epoch, change = await self._port.sync(self.epoch, call)
            self._fence, self._complaint = Fence(self.epoch, placement_epoch, 0), ""
            return change
        self._fence = Fence(self.epoch, self._fence.placement_epoch, self._fence.sequence + 1)
        return await self._port.change(self._fence, call)

    def _fail(self, error: GangyardError) -> None:
        self._down.set()
        if str(error) != self._complaint:
            self._complaint = str(error)
            log.warning("nothing is admitted until placement is synced", error=self._complaint)
