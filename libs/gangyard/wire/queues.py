"""The queues that gangyard.admission.v1 lists, each with its status."""

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.manifests.volcano.queue_names import ROOT
from gangyard.manifests.volcano.queues import CLUSTER_PREFIX, queue_state
from gangyard.model.queues import SharedQueue
from gangyard.model.reports import ClusterQueueReport, LocalQueueReport, SharedQueueReport
from gangyard.wire.admission import all_capped, capped


def encode_cluster_queue(report: ClusterQueueReport) -> pb.ClusterQueue:
    queue = report.queue
    return pb.ClusterQueue(
        name=queue.name, cohort=queue.parent, queueing=queue.queueing, status=_queue_status(report)
    )


def encode_local_queue(report: LocalQueueReport) -> pb.LocalQueue:
    queue = report.queue
    return pb.LocalQueue(
        namespace=queue.namespace,
        name=queue.name,
        cluster_queue=queue.cluster_queue,
        status=_queue_status(report),
    )


def encode_shared_queue(report: SharedQueueReport) -> pb.VolcanoQueue:
    queue = report.queue
    return pb.VolcanoQueue(
        namespace=queue.namespace,
        name=queue.name,
        parent=_parent_spelling(queue),
        weight=queue.lineage[-1][1] if queue.lineage else queue.weight,
        state=queue_state(queue.closed or report.activity.cause == "Closed", report.counts),
        status=_queue_status(report),
        allocated=all_capped(report.allocated),
        deserved=all_capped(report.deserved),
        guarantee=queue.guarantee,
        capability=queue.capability,
        limit=all_capped(report.limit),
        priority=queue.priority,
        reclaimable=queue.reclaimable,
    )


def _parent_spelling(queue: SharedQueue) -> str:
    if queue.key == ROOT:
        return ""
    if not queue.namespace:
        return queue.parent or "/".join((ROOT, *(name for name, _ in queue.lineage[:-1])))
    return queue.parent.partition("/")[2] or CLUSTER_PREFIX + (queue.parent or ROOT)


def _queue_status(
    report: ClusterQueueReport | LocalQueueReport | SharedQueueReport,
) -> pb.QueueStatus:
    uses = () if isinstance(report, SharedQueueReport) else report.quotas
    return pb.QueueStatus(
        active=report.activity.active,
        cause=report.activity.cause,
        message=report.activity.message,
        waiting_workloads=report.counts.waiting,
        reserving_workloads=report.counts.reserving,
        admitted_workloads=report.counts.admitted,
        quotas=[
            pb.QuotaUse(
                flavor=use.flavor,
                resource=use.resource,
                nominal=use.quota.nominal,
                borrowing_limit=use.quota.borrowing_limit,
                lending_limit=use.quota.lending_limit,
                reserved=capped(use.reserved),
                admitted=capped(use.admitted),
            )
            for use in uses
        ],
    )
