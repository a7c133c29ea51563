"""Admission's side of the fence."""

from gangyard.model.placement import Fence, Sync, WhatIf


class Caller:
    def __init__(self, port):
        self._port = port

    async def send(self, call):
        if isinstance(call, WhatIf):
            return await self._port.what_if(call)
        if isinstance(call, Sync):
            self._epoch, change = await self._port.sync(1, call)
            self._sequence = 0
            return change
        self._sequence += 1
        return await self._port.change(Fence(1, self._epoch, self._sequence), call)
