"""Puts Kueue's pod-based kinds on the engine."""

from gangyard.kube.client import Kube
from gangyard.kube.events import Events
from gangyard_admission.shell.kubernetes.pods.gangs import Gangs
from gangyard_admission.shell.kubernetes.pods.kueue_groups import KueueGroups
from gangyard_admission.shell.kubernetes.pods.leader_worker_sets import LeaderWorkerSets
from gangyard_admission.shell.kubernetes.pods.plain import PlainPods
from gangyard_admission.shell.kubernetes.pods.stateful_sets import StatefulSets


def add_pod_kinds(kube: Kube, gangs: Gangs, events: Events) -> None:
    for grouping in (PlainPods(), KueueGroups(events), StatefulSets(kube, gangs)):
        gangs.add(grouping)
    gangs.add(LeaderWorkerSets(kube, gangs))
