import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from gangyard.kube.events import Subject
from gangyard.manifests import Json, Kind
from gangyard.model.workloads import Grant, Workload, WorkloadSpec
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload


@dataclass(slots=True, eq=False, repr=False)
class Tracked:
    """One workload, between the API server and the core."""

    stored: StoredWorkload  # Never older than the write that made `durable` so.
    durable: Workload
    job: Subject | None
    inherited: bool  # Its attempt began without a record of ours.

    # The object's spec as it was last read, and from what.
    spec: WorkloadSpec
    spec_source: StoredWorkload
    defaults_revision: int

    # The core's decisions are numbered. `sent` has those whose write may have landed.
    unwritten: Workload | None = None
    unwritten_since: float = 0.0  # By the monotonic clock.
    serial: int = 0
    durable_serial: int = 0
    sent: dict[int, Workload] = field(default_factory=dict)
    waiters: tuple[tuple[int, asyncio.Future[None]], ...] = ()

    unheard: int = 0  # Events from the object that no pass of the core has covered yet.
    waiting_kind: str = ""
    # As the object last showed them. An owner's apply that releases it may take them away.
    evictions: list[Json] = field(default_factory=list)
    # An attempt that is evicted since its new slots can't be stored, and its last grant that could.
    unfit: tuple[int, Grant] | None = None
    gone: bool = False
    job_kind: Kind | None = None

    @property
    def uid(self) -> str:
        return self.durable.uid

    def __repr__(self) -> str:
        return f"Workload {self.durable.key}"

    def settle(self, serial: int) -> None:
        """Nothing up to this decision needs to be written any more."""
        self.durable_serial = serial
        self.sent = {number: each for number, each in self.sent.items() if number > serial}
        if serial == self.serial:
            self.unwritten = None
        for number, waiter in self.waiters:
            if number <= serial and not waiter.done():
                waiter.set_result(None)
        self.waiters = tuple(each for each in self.waiters if each[0] > serial)


async def all_written(workloads: Iterable[Tracked]) -> None:
    """Waits until their decisions so far are durable, or no longer matter.

    It asks for all at once, as a write that nobody waits for may be put off.
    """
    waiters = []
    for tracked in workloads:
        if tracked.unwritten:
            waiters.append(waiter := asyncio.get_running_loop().create_future())
            tracked.waiters += ((tracked.serial, waiter),)
    await asyncio.gather(*waiters)
