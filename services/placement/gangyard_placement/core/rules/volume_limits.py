"""Where a pod set's volumes are, or can be had."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from gangyard.model.pod_rules import Volume
from gangyard.model.resources import format_amount
from gangyard_placement.core.nodes import Ints, Mask, NodeTraits, meeting
from gangyard_placement.core.rules.advice import saying
from gangyard_placement.core.rules.chooser import UNLIMITED
from gangyard_placement.core.rules.domains import Domains, group_alike
from gangyard_placement.core.rules.limits import Limits
from gangyard_placement.core.rules.pod_limits import Surroundings
from gangyard_placement.core.rules.queries import NamedClaim
from gangyard_placement.core.rules.storage import (
    ZONE_LABEL,
    ZONE_LABELS,
    PersistentVolume,
    Reach,
    Storage,
    keys_of,
)

ONE_POD = "ReadWriteOncePod"
_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}
_CACHED_PLANS = 16


def limit_by_volumes(around: Surroundings, limits: Limits) -> None:
    storage = around.census.storage
    if not storage.exists:
        limits.problem = "it has volumes, and embedded mode has none"
        return
    waiting: dict[NamedClaim, Volume] = {}
    for name in dict.fromkeys(volume.claim for volume in around.rules.volumes if volume.claim):
        claim = NamedClaim(around.pod.namespace, name)
        if _limit_by_claim(around, claim, limits):
            waiting[claim] = storage.claims[claim].wants
        if limits.problem:
            return
    new = []
    for wants in (volume for volume in around.rules.volumes if not volume.claim):
        name = storage.class_name(wants)
        if name and name not in storage.classes:
            limits.problem = f"StorageClass {name} doesn't exist"
            return
        if name and storage.classes[name].waits:
            new.append(wants)
        elif name:
            reach = _reached(around.traits, storage.classes[name].reach)
            advice = saying(f"It needs room inside the allowedTopologies of StorageClass {name}.")
            limits.only(reach, f"outside the topologies of StorageClass {name}", advice)
    if waiting or new:
        _limit_by_supply(around, waiting, new, limits)


def _limit_by_claim(around: Surroundings, name: NamedClaim, limits: Limits) -> bool:
    """Returns whether the claim has yet to get a volume."""
    storage, traits = around.census.storage, around.traits
    limits.problem, volume = storage.standing(name)
    if limits.problem:
        return False
    claim = storage.claims[name]
    if ONE_POD in claim.wants.access_modes:
        if (users := around.census.marked(name)) and users.on:
            rule = f"PersistentVolumeClaim {name.name} is {ONE_POD}"
            advice = saying(f"{rule}: the pod that has it, on node {min(users.on)}, must end.")
            nowhere = np.zeros(traits.size, np.bool_)
            limits.only(nowhere, f"while another pod has claim {name.name}", advice)
        limits.quota(Domains(around.table.nothing), 1)
        limits.mutual.append(
            saying(f"PersistentVolumeClaim {name.name} is {ONE_POD}: each pod needs its own claim.")
        )
    cause = f"out of reach of claim {name.name}"
    advice = saying(f"It needs room on nodes that reach PersistentVolumeClaim {name.name}.")
    if volume:
        limits.only(_served(traits, volume), cause, advice)
    elif claim.selected_node:
        storage_class = storage.classes[storage.class_name(claim.wants)]
        allowed = _reached(traits, storage_class.reach) & storage_class.provisions
        limits.only(traits.names.among([claim.selected_node]) & allowed, cause, advice)
    return not (volume or claim.selected_node)


def _limit_by_supply(
    around: Surroundings, waiting: dict[NamedClaim, Volume], new: list[Volume], limits: Limits
) -> None:
    storage, traits = around.census.storage, around.traits
    key = (traits, tuple(waiting.values()), tuple(new))
    if key not in storage.plans:
        if len(storage.plans) >= _CACHED_PLANS:
            storage.plans.clear()
        storage.plans[key] = _Supply(storage, *key)
    supply: _Supply = storage.plans[key]
    pods = supply.pods(_spoken_for(around, supply.classes, waiting))

    def lacking(nodes: Mask) -> str:
        claim = supply.neediest(int(nodes.argmax()))
        names = [f"PersistentVolumeClaim {name.name}" for name in waiting]
        subject = names[claim] if claim < len(names) else "Each pod's ephemeral claim"
        wants = (*waiting.values(), *new)[claim]
        name = storage.class_name(wants)
        why = "can't provision one there" if storage.classes[name].provisions else "provisions none"
        return (
            f"{subject} needs a volume: too few free ones match on these nodes, and StorageClass "
            f"{name} {why}. Create a PersistentVolume of that class with at least "
            f"{', '.join([format_amount('storage', wants.size), *wants.access_modes])}."
        )

    limits.only(pods > 0, "without a volume to be had", lacking)
    if new and (pods[limits.eligible.mask] < UNLIMITED).any():
        limits.cap(pods)
        pools = Domains(np.where(pods < UNLIMITED, supply.pools, traits.size), traits.size)
        most = np.zeros(pools.size, np.int64)
        np.maximum.at(most, pools.codes, pods)
        limits.quota(pools, most)
        limits.mutual.append(lacking)
    for name, places in zip(waiting, supply.places, strict=True):
        users = around.census.marked(name)
        advice = saying(
            f"The pods that share the unbound PersistentVolumeClaim {name.name} need room where "
            "they will all reach its volume."
        )
        if users and len(rows := users.by_row(around.table).nonzero()[0]):
            cause = f"away from the other pods of claim {name.name}"
            limits.only(places == places[rows[0]], cause, advice)
        elif limits.several:
            limits.together.append(places)
            limits.mutual.append(advice)


def _spoken_for(
    around: Surroundings, classes: set[str], own: Mapping[NamedClaim, Volume]
) -> set[str]:
    """The free volumes that pods with a node or a slot are going to bind."""
    census, storage = around.census, around.census.storage
    classes = set(filter(storage.has_free_volumes, classes))
    if not classes:
        return set()
    claims: dict[str, list[Volume]] = {}
    for name, claim in storage.unbound.items():
        users = census.marked(name)
        used = users and users.on and name not in own and not claim.selected_node
        if users and used and storage.standing(name) == ("", None):
            claims.setdefault(min(users.on), []).append(claim.wants)
    for wants, tally in census.new_claims.items():
        for node, pods in tally.on.items():
            claims.setdefault(node, []).extend([wants] * pods)
    taken: set[str] = set()
    keys = sorted(set[str]().union(*map(storage.deciding_keys, classes)))
    untried: dict[Hashable, Iterator[PersistentVolume]] = {}
    for node in sorted(claims.keys() & around.table.row_of.keys()):
        labels = around.traits.nodes[around.table.row_of[node]].labels
        for wants in sorted(claims[node], key=lambda each: each.size):
            if storage.class_name(wants) in classes:
                alike = (wants, *map(labels.get, keys))
                if alike not in untried:
                    untried[alike] = iter(storage.free_volumes(wants, labels))
                taken.update(islice((v.name for v in untried[alike] if v.name not in taken), 1))
    return taken


class _Supply:
    """What each node offers a pod with `shared` waiting claims, and `new` ones of its own.

    Pods can share a claim where its `places` are equal. Nodes that compete for free volumes have
    the same code in `pools`.
    """

    def __init__(
        self, storage: Storage, traits: NodeTraits, shared: Sequence[Volume], new: Sequence[Volume]
    ) -> None:
        self._shared = len(shared)
        self._claims = claims = [*shared, *new]
        self.classes = {storage.class_name(wants) for wants in claims}
        keys = {ZONE_LABEL}.union(*map(storage.deciding_keys, self.classes))
        order, starts = group_alike([traits.label(key).codes for key in sorted(keys)], traits.size)
        self._kind_of = np.empty(traits.size, np.int64)
        self._kind_of[order] = np.arange(len(starts)).repeat(np.diff(starts, append=traits.size))
        kinds = [traits.nodes[row].labels for row in order[starts].tolist()]
        # By kind of node and by claim: the free volumes, and whether a new one can be made.
        self._offers = [
            [
                ([v.name for v in storage.free_volumes(w, labels)], storage.provisions(w, labels))
                for w in claims
            ]
            for labels in kinds
        ]
        self._kinds_with: dict[str, list[int]] = {}
        for kind, offers in enumerate(self._offers):
            for name in {name for free, _ in offers for name in free}:
                self._kinds_with.setdefault(name, []).append(kind)
        self._pods = np.array([self._count(k, set()) for k in range(len(kinds))], np.int64)
        self.pools = self._connect(len(kinds))[self._kind_of]
        self.places = [self._places(storage, claim, kinds) for claim in range(self._shared)]

    def pods(self, taken: set[str]) -> Ints:
        """By row, how many of the pods can get their volumes."""
        pods = self._pods.copy()
        for kind in {kind for name in taken for kind in self._kinds_with.get(name, ())}:
            pods[kind] = self._count(kind, taken)
        return pods[self._kind_of]

    def neediest(self, row: int) -> int:
        """Of the claims that can't have a new volume on this node, the one with fewest free."""
        offers = self._offers[self._kind_of[row]]

        def supply(claim: int) -> tuple[bool, bool, bool, int]:
            free, provisions = offers[claim]
            return provisions, bool(free), claim < self._shared, len(free)

        return min(range(len(offers)), key=supply)

    def _count(self, kind: int, taken: set[str]) -> int:
        offers = self._offers[kind]
        used: set[str] = set()
        free = [(n for n in names if n not in used and n not in taken) for names, _ in offers]

        def supply(claims: list[int]) -> bool:
            for claim in claims:
                if name := next(free[claim], ""):
                    used.add(name)
                elif not offers[claim][1]:
                    return False
            return True

        every = sorted(range(len(offers)), key=lambda claim: self._claims[claim].size)
        own = [claim for claim in every if claim >= self._shared]
        if not supply(every):
            return 0
        if all(offers[claim][1] for claim in own):
            return UNLIMITED
        pods = 1
        while supply(own):
            pods += 1
        return pods

    def _connect(self, size: int) -> Ints:
        pools = list(range(size))

        def root(kind: int) -> int:
            while pools[kind] != kind:
                pools[kind] = pools[pools[kind]]
                kind = pools[kind]
            return kind

        for first, *others in self._kinds_with.values():
            for other in others:
                low, high = sorted((root(first), root(other)))
                pools[high] = low
        return np.array([root(kind) for kind in range(size)], np.int64)

    def _places(self, storage: Storage, claim: int, kinds: list[dict[str, str]]) -> Ints:
        wants = self._claims[claim]
        if _MANY_NODES.isdisjoint(wants.access_modes):
            return np.arange(len(self._kind_of))
        # How far a new volume will reach is known only once it is made.
        keys = sorted(keys_of(storage.classes[storage.class_name(wants)].reach)) or [ZONE_LABEL]
        code_of: dict[Hashable, int] = {}
        codes = []
        for labels, offers in zip(kinds, self._offers, strict=True):
            place = next(iter(offers[claim][0]), None) or tuple(map(labels.get, keys))
            codes.append(code_of.setdefault(place, len(code_of)))
        return np.array(codes, np.int64)[self._kind_of]


def _reached(traits: NodeTraits, reach: Reach) -> Mask:
    reached = np.zeros(traits.size, np.bool_)
    for selector in reach:
        meets = np.ones(traits.size, np.bool_)
        for requirement in selector:
            meets &= meeting(traits.label(requirement.key), requirement)
        reached |= meets
    return reached


def _served(traits: NodeTraits, volume: PersistentVolume) -> Mask:
    """`PersistentVolume.serves`, for all nodes."""
    served = _reached(traits, volume.reach)
    for key, values in volume.zones():
        zoneless = np.logical_and.reduce([traits.label(k).among([None]) for k in ZONE_LABELS])
        given, successor = traits.label(key), traits.label(ZONE_LABELS[key])
        served &= zoneless | given.among(values) | (given.among([None]) & successor.among(values))
    return served
