"""The Events for a change that has become durable."""

from gangyard.model.workloads import DeactivationCause, EvictionCause, State, Workload
from gangyard_admission.shell.kubernetes.events import Events, Subject
from gangyard_admission.shell.kubernetes.workloads.grants import shows_grant
from gangyard_admission.shell.kubernetes.workloads.status import eviction_reason


def announce(events: Events, subject: Subject, before: Workload, after: Workload) -> None:
    old, new = before.status, after.status
    same_attempt = old.attempt == new.attempt
    if new.grant and not (same_attempt and old.state is new.state):
        queue = f"ClusterQueue {new.grant.cluster_queue}"
        if new.state is State.PREEMPTING:
            message = f"Preempts {len(new.victims)} workloads, to start in {queue}"
            events.note(subject, "PreemptedWorkload", message)
        if shows_grant(new) and not (same_attempt and shows_grant(old)):
            events.note(subject, "QuotaReserved", f"Quota reserved in {queue}")
        if new.state is State.ADMITTED:
            events.note(subject, "Admitted", f"Admitted by {queue}")
    eviction = new.eviction
    if eviction and eviction != old.eviction:
        if eviction.cause is EvictionCause.PREEMPTED:
            events.note(subject, "Preempted", eviction.message)
        if eviction.deactivation is DeactivationCause.ADMISSION_CHECK:
            events.warn(subject, "AdmissionCheckRejected", eviction.message)
        events.note(subject, f"EvictedDueTo{eviction_reason(eviction)}", eviction.message)
