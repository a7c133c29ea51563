"""Puts the webhooks back when someone empties or changes their configurations."""

import asyncio
from functools import partial

import structlog

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import Kube
from gangyard.kube.crds import WebhookAddress
from gangyard.kube.objects import Json, find, revise
from gangyard.kube.stamps import is_newer
from gangyard_admission.shell.webhook.configurations import readdressed
from gangyard_admission.shell.webhook.registration import (
    MUTATING,
    VALIDATING,
    configuration_path,
    with_default_queues,
)

log = structlog.get_logger()

CHECK_SECONDS = 5.0


class Keeper:
    """Whoever changes the address or the default queues' selector sets it here first.

    A deleted configuration stays deleted: after `helm uninstall` it would refuse jobs for good.
    Without `install` the webhooks are the operator's to edit, and only emptied ones are put back.
    The same goes for those of a newer release.
    """

    def __init__(self, kube: Kube, address: WebhookAddress, install: bool) -> None:
        self.address = address
        self.default_queues: Json = {}
        self._kube, self._install = kube, install
        self._webhooks: dict[str, list[Json]] = {}
        self._deleted: set[str] = set()

    async def remember(self) -> None:
        """As they are stored, with the API server's defaults, so that they can be compared."""
        for kind in (MUTATING, VALIDATING):
            stored = await find(self._kube, configuration_path(kind)) or {}
            self._webhooks[kind] = stored.get("webhooks", [])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            for kind in self._webhooks:
                restored = partial(self._restored, kind)
                try:
                    if await revise(self._kube, configuration_path(kind), restored):
                        log.warning("restored webhooks that someone had changed", kind=kind)
                except (PreconditionError, UnavailableError) as error:
                    log.warning("can't check the webhooks", kind=kind, error=str(error))

    def _restored(self, kind: str, current: Json | None) -> Json | None:
        if current is None or "deletionTimestamp" in current["metadata"]:
            if kind not in self._deleted:
                log.warning("the webhooks were deleted, so work passes unchecked", kind=kind)
            self._deleted.add(kind)
            return None
        self._deleted.discard(kind)
        found = current.get("webhooks", [])
        if found and (is_newer(current) or not (self._install and self._webhooks[kind])):
            self._webhooks[kind] = found
            return None
        wanted = [readdressed(each, self.address) for each in self._webhooks[kind]]
        wanted = with_default_queues(wanted, self.default_queues)
        return None if wanted == found else current | {"webhooks": wanted}
