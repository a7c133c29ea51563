"""Claims, volumes and classes as the API server last showed them, and how they match."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gangyard.model.pod_rules import Volume
from gangyard.model.selectors import Selector, matches
from gangyard.model.value import Value
from gangyard_placement.core.rules.label_index import LabelIndex
from gangyard_placement.core.rules.queries import NamedClaim

ZONE_LABEL = "topology.kubernetes.io/zone"
_REGION_LABEL = "topology.kubernetes.io/region"
# Each label that ties a volume to a place, and the one that a node may have instead.
ZONE_LABELS = {
    ZONE_LABEL: ZONE_LABEL,
    _REGION_LABEL: _REGION_LABEL,
    "failure-domain.beta.kubernetes.io/zone": ZONE_LABEL,
    "failure-domain.beta.kubernetes.io/region": _REGION_LABEL,
}
# Alternative selectors of node labels.
Reach = tuple[Selector, ...]
EVERYWHERE: Reach = ((),)


class StorageClass(Value, frozen=True):
    """It `waits` for a first consumer. `default_since` is when a default class was created."""

    name: str
    waits: bool = False
    provisions: bool = True
    reach: Reach = EVERYWHERE
    default_since: str | None = None


class PersistentVolume(Value, frozen=True):
    """`offers` has its class, size and modes. An empty `claim_uid` stands for any."""

    name: str
    offers: Volume
    reach: Reach = EVERYWHERE
    labels: dict[str, str] = {}
    claim: NamedClaim | None = None
    claim_uid: str = ""
    available: bool = True

    def suits(self, wants: Volume) -> bool:
        offers = self.offers
        return (
            offers.size >= wants.size
            and (offers.block, offers.attributes_class) == (wants.block, wants.attributes_class)
            and set(wants.access_modes) <= set(offers.access_modes)
            and matches(wants.selector, self.labels)
        )

    def zones(self) -> Iterator[tuple[str, list[str]]]:
        for key in ZONE_LABELS:
            values = [zone.strip() for zone in self.labels.get(key, "").split("__")]
            if all(values):
                yield key, values

    def serves(self, node_labels: Mapping[str, str]) -> bool:
        """Whether, once bound, it can be used on this node. One without zones is in all of them."""
        return reaches(self.reach, node_labels) and (
            node_labels.keys().isdisjoint(ZONE_LABELS)
            or all(
                node_labels.get(key, node_labels.get(ZONE_LABELS[key])) in values
                for key, values in self.zones()
            )
        )


class VolumeClaim(Value, frozen=True):
    """It may name its `volume` before it is `bound`. `owner` is its controller's UID."""

    id: NamedClaim
    wants: Volume
    uid: str = ""
    volume: str = ""
    bound: bool = False
    lost: bool = False
    terminating: bool = False
    selected_node: str = ""
    owner: str = ""


class Standing(NamedTuple):
    """A claim has a `problem`, or its `volume`, or else waits for its first consumer."""

    problem: str = ""
    volume: PersistentVolume | None = None


class Storage:
    """Only Kubernetes mode has any: until its shell says that it `exists`, no claim can be met.

    `plans` is for what is derived from the volumes and classes, and is emptied when they change.
    """

    def __init__(self) -> None:
        self.exists = False
        self.revision = 0
        self.classes: dict[str, StorageClass] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.claims: dict[NamedClaim, VolumeClaim] = {}
        self.unbound: dict[NamedClaim, VolumeClaim] = {}
        self.plans: dict[Any, Any] = {}
        self._free: dict[str | None, LabelIndex[str]] = {}
        self._keys: dict[str | None, Counter[str]] = {}
        self._promised: dict[NamedClaim, set[str]] = {}

    def put_class(self, name: str, new: StorageClass | None) -> None:
        self._put(self.classes, name, new)

    def put_claim(self, claim: NamedClaim, new: VolumeClaim | None) -> None:
        self._put(self.claims, claim, new)
        self._put(self.unbound, claim, None if new is None or new.volume else new)

    def put_volume(self, name: str, new: PersistentVolume | None) -> None:
        if old := self.volumes.get(name):
            if old.claim:
                self._promised[old.claim].remove(name)
                if not self._promised[old.claim]:
                    del self._promised[old.claim]
            elif old.available:
                self._free[old.offers.storage_class].remove(name, old.reach)
                self._keys[old.offers.storage_class] -= Counter(keys_of(old.reach))
        if new and new.claim:
            self._promised.setdefault(new.claim, set()).add(name)
        elif new and new.available:
            self._free.setdefault(new.offers.storage_class, LabelIndex()).add(name, new.reach)
            self._keys.setdefault(new.offers.storage_class, Counter()).update(keys_of(new.reach))
        self._put(self.volumes, name, new)

    def _put(self, items: dict[Any, Any], key: object, new: object) -> None:
        if items.get(key) != new:
            if new is None:
                del items[key]
            else:
                items[key] = new
            self.revision += 1
            if items is self.volumes or items is self.classes:
                self.plans.clear()

    def class_name(self, wants: Volume) -> str:
        """The class that the API server will give a new claim: of several defaults, the newest."""
        if wants.storage_class is not None:
            return wants.storage_class
        defaults = [each for _, each in sorted(self.classes.items()) if each.default_since]
        return max(defaults, key=lambda each: each.default_since or "").name if defaults else ""

    def standing(self, name: NamedClaim) -> Standing:
        claim, subject = self.claims.get(name), f"PersistentVolumeClaim {name.name}"
        if claim is None:
            return Standing(f"{subject} doesn't exist")
        if claim.terminating:
            return Standing(f"{subject} is being deleted")
        if claim.lost or (claim.bound and claim.volume not in self.volumes):
            return Standing(f"{subject} has lost its volume {claim.volume}")
        if claim.bound:
            return Standing(volume=self.volumes[claim.volume])
        storage_class = self.classes.get(self.class_name(claim.wants))
        if claim.volume or not (storage_class and storage_class.waits):
            return Standing(f"{subject} is not bound yet")
        promised = (self.volumes[each] for each in sorted(self._promised.get(name, ())))
        theirs = (each for each in promised if each.claim_uid in ("", claim.uid))
        return Standing(volume=next((v for v in theirs if v.offers.size >= claim.wants.size), None))

    def has_free_volumes(self, class_name: str) -> bool:
        return bool(self._free.get(class_name))

    def deciding_keys(self, class_name: str) -> set[str]:
        """Nodes that agree on these labels get the same volumes of the class."""
        return {*self._keys.get(class_name, ()), *keys_of(self.classes[class_name].reach)}

    def free_volumes(self, wants: Volume, labels: Mapping[str, str]) -> list[PersistentVolume]:
        """Those that the claim could get on a node with these labels, the smallest first."""
        index = self._free.get(self.class_name(wants))
        near = (self.volumes[name] for name in index.candidates(labels)) if index else ()
        suitable = [each for each in near if each.suits(wants) and reaches(each.reach, labels)]
        return sorted(suitable, key=lambda each: (each.offers.size, each.name))

    def provisions(self, wants: Volume, labels: Mapping[str, str]) -> bool:
        storage_class = self.classes[self.class_name(wants)]
        return storage_class.provisions and reaches(storage_class.reach, labels)

    def match(
        self, claims: Sequence[Volume], labels: Mapping[str, str], taken: set[str]
    ) -> list[str] | None:
        """For each waiting claim a free volume, or "" to have one made; None if one has neither.

        As in kube-scheduler, the smallest claim picks first. The picks are added to `taken`.
        """
        picks = [""] * len(claims)
        for position, wants in sorted(enumerate(claims), key=lambda each: each[1].size):
            free = (each.name for each in self.free_volumes(wants, labels))
            if name := next((name for name in free if name not in taken), ""):
                taken.add(name)
                picks[position] = name
            elif not self.provisions(wants, labels):
                return None
        return picks


def reaches(reach: Reach, labels: Mapping[str, str]) -> bool:
    return any(matches(selector, labels) for selector in reach)


def keys_of(reach: Reach) -> set[str]:
    return {each.key for selector in reach for each in selector}
