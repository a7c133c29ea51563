"""Makes sure that no Gangyard acts before or during an uninstall."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from gangyard.errors import PreconditionError, first_failure
from gangyard.kube.advert import ADDRESS_ANNOTATION, POD_ANNOTATION, WEBHOOK_ANNOTATION, read_advert
from gangyard.kube.client import Kube
from gangyard.kube.lease import LEASES, RELEASED, Election, Timing
from gangyard.kube.objects import Json, find, title_of
from gangyard.manifests.kinds import KINDS, Kind
from gangyard_cli import terminal
from gangyard_cli.migration import sweep

_LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases", namespaced=True)
_SCHEDULING = ("admission", "placement")
_NAMES = [f"gangyard-{duty}" for duty in (*_SCHEDULING, "hypernodes", "node-labels")]
_SERVICES = (
    "app.kubernetes.io/name=gangyard,app.kubernetes.io/component in (admission,placement,topology)"
)
_POLL_SECONDS = 0.25


async def find_leases(kube: Kube) -> list[Json]:
    found = await asyncio.gather(*(find(kube, f"{LEASES}/{name}") for name in _NAMES))
    return list(filter(None, found))


async def require_stopped(kube: Kube) -> list[Json]:
    """Returns the Leases whose holders died. Only their silence tells, as clocks may differ."""
    await _refuse_deployments(kube)
    first = {each["metadata"]["name"]: each["spec"] for each in await find_leases(kube)}
    started, told = time.monotonic(), False
    while True:
        watched = time.monotonic() - started
        held = [each for each in await find_leases(kube) if read_advert(each)]
        for lease in held:
            if lease["spec"] != first.get(lease["metadata"]["name"]):
                raise _running(lease)
        term = max((each["spec"].get("leaseDurationSeconds", 0) for each in held), default=0)
        if watched >= term:
            return held
        if not told and (told := watched > Timing().renew * 1.5):
            terminal.note(f"Waiting up to {term} s for the Lease of a stopped process to run out.")
        await asyncio.sleep(_POLL_SECONDS)


async def _refuse_deployments(kube: Kube) -> None:
    """A standby, or a pod that restarts, would lead as soon as the uninstall had ended."""
    async for body in sweep.listed(kube, KINDS["Deployment"], labelSelector=_SERVICES):
        if body["spec"].get("replicas"):
            raise PreconditionError(
                f"Gangyard is running as the Deployment {title_of(body)}. Stop it first:\n"
                f"  kubectl -n {body['metadata']['namespace']} scale deployment "
                "-l app.kubernetes.io/name=gangyard --replicas 0"
            )


def _running(lease: Json) -> PreconditionError:
    advert = read_advert(lease)
    assert advert is not None
    process = lease["spec"]["holderIdentity"].removeprefix(f"{advert.host}_").partition("_")[0]
    who = f"the pod {advert.pod}" if advert.pod else f"process {process} on {advert.host}"
    return PreconditionError(
        f"Gangyard is running: {who} holds the Lease {title_of(lease)}. Stop it, and any "
        "standby, and run this again; Ctrl-C or SIGTERM stops `gangyard up` and evicts nothing"
    )


@asynccontextmanager
async def leading(kube: Kube, dead: Sequence[Json]) -> AsyncIterator[None]:
    """A Gangyard that starts meanwhile stands by, and so does not undo half of the work."""
    silent = [lease["spec"] for lease in dead]
    await _leases(kube, lambda lease: lease["spec"] in silent).patch(lambda _: {"spec": RELEASED})
    election = Election(kube, _SCHEDULING)
    nowhere = dict.fromkeys((ADDRESS_ANNOTATION, POD_ANNOTATION, WEBHOOK_ANNOTATION), "")
    try:
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(Timing().term):
                    await stack.enter_async_context(election.won(nowhere))
            except TimeoutError:
                raise PreconditionError("Gangyard has started meanwhile: stop it first") from None
            stack.enter_context(kube.guarding_writes(election.require))
            yield
    except ExceptionGroup as failures:
        raise first_failure(failures) from None


async def delete_leases(kube: Kube) -> None:
    async def delete_if_free(lease: Json) -> None:
        if read_advert(lease):
            raise _running(lease)
        await sweep.delete(kube, _LEASE, lease)

    await _leases(kube, bool).do(delete_if_free)


def _leases(kube: Kube, is_due: Callable[[Json], bool]) -> sweep.Sweep:
    def is_ours_and_due(lease: Json) -> bool:
        return lease["metadata"]["name"] in _NAMES and is_due(lease)

    return sweep.Sweep(
        kube, _LEASE, is_ours_and_due, fieldSelector="metadata.namespace=kube-system"
    )
