"""Volcano's PodGroups, the coscheduling plugin's, and those that bare pods imply."""

from gangyard.kube.client import Kube
from gangyard.kube.events import Events
from gangyard.manifests.volcano.pod_groups import GROUP_SHAPES
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.pod_groups.adoption import GroupAdoption
from gangyard_admission.shell.kubernetes.pod_groups.automatic import AutomaticGroups
from gangyard_admission.shell.kubernetes.pod_groups.declared import DeclaredGroups
from gangyard_admission.shell.kubernetes.pod_groups.interface import Groups
from gangyard_admission.shell.kubernetes.pod_groups.places import Places
from gangyard_admission.shell.kubernetes.pod_groups.pledges import Pledges
from gangyard_admission.shell.kubernetes.pods.gangs import Gangs
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker


def add_pod_groups(
    gangs: Gangs,
    kube: Kube,
    engine: Engine,
    tracker: Tracker,
    catalog: Catalog,
    ancestry: Ancestry,
    events: Events,
) -> GroupAdoption:
    pledges, places = Pledges(), Places(kube)
    kinds: list[Groups] = [
        DeclaredGroups(
            kind, kube, engine, tracker, gangs, catalog, ancestry, events, pledges, places
        )
        for kind in GROUP_SHAPES
    ]
    kinds.append(AutomaticGroups(kube, gangs, catalog, ancestry, events, places))
    for each in kinds:
        gangs.add(each)
    return GroupAdoption(kinds, kube, engine, tracker, gangs, catalog, events, places)
