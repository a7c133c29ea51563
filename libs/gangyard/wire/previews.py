"""The answer to PreviewWorkloads."""

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.model.previews import Casualty, Preview, Verdict
from gangyard.wire.admission import capped, encode_estimate, encode_workload

_VERDICTS = {each: pb.Verdict.Value(f"VERDICT_{each.name}") for each in Verdict}


def encode_preview(preview: Preview) -> pb.Preview:
    workload = encode_workload(preview.workload, preview.reasons)
    for field in ("uid", "create_time", "state"):
        workload.ClearField(field)
    if preview.estimate:
        workload.start_estimate.CopyFrom(encode_estimate(preview.estimate))
    return pb.Preview(
        workload=workload,
        verdict=_VERDICTS[preview.verdict],
        cluster_queue=preview.cluster_queue,
        position=preview.position,
        pod_sets=(
            pb.PodSetAssignment(
                name=p.name, count=p.count, flavors=p.flavors, usage=p.usage, nodes=p.nodes
            )
            for p in preview.pod_sets
        ),
        guest=preview.guest,
        borrowed=preview.borrowed,
        admission_checks=preview.checks,
        victims=map(_encode_victim, preview.victims),
    )


def _encode_victim(victim: Casualty) -> pb.Victim:
    workload, grant = victim.workload, victim.workload.status.grant
    return pb.Victim(
        namespace=workload.namespace,
        name=workload.name,
        cluster_queue=grant.cluster_queue if grant else "",
        priority=workload.spec.priority,
        ground=victim.ground or "AlreadyStopping",
        spare_pods=victim.spare_pods,
        unstarted=victim.claim,
        lost_gpu_seconds=capped(victim.lost_gpu_seconds),
    )
