"""How both clients keep one attempt's lease alive."""

from collections.abc import Iterable

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import PreconditionError

# Renewals also bring the news of an eviction, whose grace period is 30 s by default.
_LONGEST_INTERVAL_SECONDS = 5.0
_HOLDING = (pb.WORKLOAD_STATE_RESERVED, pb.WORKLOAD_STATE_ADMITTED)


def renewal_request(
    workloads: Iterable[pb.Workload | pb.WorkloadReference],
) -> pb.RenewLeasesRequest:
    return pb.RenewLeasesRequest(
        workloads=(
            pb.WorkloadReference(namespace=each.namespace, name=each.name, uid=each.uid)
            for each in workloads
        )
    )


class Renewal:
    def __init__(self, workload: pb.Workload) -> None:
        if workload.state not in _HOLDING:
            raise PreconditionError(
                f"Workload {workload.namespace}/{workload.name} holds no lease: "
                "pass what wait_until_admitted returns"
            )
        self._attempt = workload.attempt
        self.request = renewal_request([workload])
        # A call may hang until its timeout, and the next still comes before the lease is over.
        quarter = workload.spec.lease_seconds / 4 or _LONGEST_INTERVAL_SECONDS
        self.interval = self.timeout = min(quarter, _LONGEST_INTERVAL_SECONDS)

    def is_over(self, reply: pb.RenewLeasesResponse) -> bool:
        return not any(
            each.state in _HOLDING and each.attempt == self._attempt for each in reply.workloads
        )
