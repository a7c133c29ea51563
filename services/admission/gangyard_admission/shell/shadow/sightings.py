"""What a source reports of a peer's work, and how others listen.

A source reads one peer's objects and says what that peer has decided. It decides nothing, and
never touches the core: the mirror does, in the order of the reports.
"""

import asyncio
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from gangyard.kube.client import Kube
from gangyard.manifests import Json
from gangyard.manifests.paths import read
from gangyard.model.settings import Settings
from gangyard.model.workloads import Workload
from gangyard_admission.shell.kubernetes.collection import Collection
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog

KUEUE, VOLCANO = "Kueue", "Volcano"


class Member(NamedTuple):
    pod: Pod
    pod_set: str


class JobName(NamedTuple):
    """An object of the workload's namespace, by which users may ask for the workload."""

    kind: str
    name: str


def owners_of(pods: Iterable[Pod]) -> Iterator[JobName]:
    """With repeats. A Deployment's ReplicaSet has its name, followed by the template's hash."""
    for pod in pods:
        if owner := pod.controller:
            yield JobName(owner["kind"], owner["name"])
            suffix = f"-{pod.metadata.labels.get('pod-template-hash')}"
            if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
                yield JobName("Deployment", owner["name"].removesuffix(suffix))


def gates_of(parts: Iterable[Json] | None) -> list[str]:
    """Those in the templates of a Workload's pod sets, or of a Volcano Job's tasks."""
    path = "template", "spec", "schedulingGates"
    return [gate.get("name", "") for part in parts or () for gate in read(part, path) or ()]


class Sighting(NamedTuple):
    """A job as its peer has it now.

    Its status is the peer's: WAITING, RESERVED, ADMITTED, EVICTING or FINISHED, and never
    PREEMPTING. The grant has the peer's queue, flavors and usage. The mirror fills in its nodes,
    from the `members` that are bound, and counts the attempts. A grant with another `reserved_at`
    is another attempt, so no time in the status may be that of the reading.

    `members` are its pods, bound or not, also those that have ended. `verdict` is the peer's own
    account of why it waits. `gates` are the scheduling gates that its pods are to be made with.
    """

    peer: str
    workload: Workload
    members: Sequence[Member] = ()
    jobs: Sequence[JobName] = ()
    verdict: str = ""
    gates: Sequence[str] = ()


class PeerEviction(NamedTuple):
    """A preemption that was seen to begin. Both are UIDs; `preemptor` is empty if not told."""

    victim: str
    preemptor: str
    at: int
    message: str


class Unbound(NamedTuple):
    """An admitted job's pods that exist and have no node. The oldest was created at `since`."""

    pods: int
    since: int


class Board(Protocol):
    """Where sources report. Repeating a sighting does no harm, and costs as much as its members."""

    def saw(self, sighting: Sighting) -> None: ...

    def lost(self, uid: str) -> None:
        """Its object was deleted. Pods that outlive it count as anybody's."""

    def evicted(self, eviction: PeerEviction) -> None:
        """Call before the sighting that shows it, and not for what the first list shows."""


class Surroundings(NamedTuple):
    """`catalog` and `pods` are synced before a source runs.

    `pods` has every pod of the cluster. A source appends to `pod_listeners` when it is made, and
    then hears of each change as (old, new), the first list included.
    """

    kube: Kube
    settings: Settings
    catalog: Catalog
    pods: Collection[Pod]
    pod_listeners: list[Callable[[Pod | None, Pod | None], None]]
    board: Board


class Source(Protocol):
    """Made from `Surroundings`. In shadow mode a kind that is not served counts as empty."""

    peer: str
    # Set once all that existed at the start has been reported.
    synced: asyncio.Event

    @property
    def is_present(self) -> bool:
        """Whether the cluster serves the peer's kinds."""

    async def run(self) -> None: ...


class EvictionListener(Protocol):
    async def before_evictions(self, evictions: Sequence[PeerEviction]) -> None:
        """Those of about a second. The core still has the victims running, and the preemptors.

        Nothing is mirrored until this returns.
        """


class Sightings(Protocol):
    """What is known of the peer beyond the core's records."""

    listeners: list[EvictionListener]

    @property
    def peer(self) -> str:
        """Kueue, Volcano, or both."""

    @property
    def gated(self) -> Container[str]:
        """The UIDs of waiting jobs that have a scheduling gate of a third party."""

    def get(self, uid: str) -> Sighting | None:
        """The one that the core shows."""

    def unbound(self) -> Mapping[str, Unbound]:
        """By UID, of the admitted jobs that have such pods."""
