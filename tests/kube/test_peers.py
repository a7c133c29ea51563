import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from gangyard.errors import PreconditionError
from gangyard.kube.client import connect
from gangyard.kube.crds import refuse_live_peers
from tests.support.cluster_objects import POD_SPEC
from tests.support.waiting import wait_until

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
DEPLOYMENTS = "/apis/apps/v1/namespaces/kube-system/deployments"
KUEUE_LABELS = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}


def refusal(cluster):
    async def check():
        async with connect(cluster.kubeconfig, qps=0) as kube:
            await refuse_live_peers(kube)

    try:
        asyncio.run(check())
    except PreconditionError as error:
        return str(error)
    return ""


def renewed(seconds_ago):
    moment = datetime.now(UTC) - timedelta(seconds=seconds_ago)
    return {"renewTime": moment.isoformat(timespec="microseconds")}


@pytest.mark.parametrize(
    ("peer", "name"),
    [
        ("Kueue", "c1f6bfd2.kueue.x-k8s.io"),
        ("Volcano", "volcano"),
        ("Volcano", "vc-controller-manager"),
    ],
)
def test_a_peer_is_live_while_it_holds_its_lease(cluster, peer, name):
    held = {"holderIdentity": "replica-1", "leaseDurationSeconds": 600} | renewed(0)
    cluster.create(LEASES, {"metadata": {"name": name}, "spec": held})
    assert refusal(cluster).startswith(peer)
    assert f"replica-1 holds the Lease kube-system/{name}" in refusal(cluster)
    for ended in (renewed(601), {"holderIdentity": ""}):
        cluster.patch(f"{LEASES}/{name}", {"spec": held | ended})
        assert refusal(cluster) == ""


@pytest.mark.parametrize(
    ("peer", "labels"), [("Kueue", KUEUE_LABELS), ("Volcano", {"app": "volcano-scheduler"})]
)
def test_a_peer_is_live_until_it_is_scaled_down(cluster, peer, labels):
    name = f"renamed-{peer.lower()}"
    cluster.add_node(name, {"cpu": "1"})
    pod_spec = POD_SPEC | {"restartPolicy": "Always", "nodeName": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.create(DEPLOYMENTS, {"metadata": {"name": name, "labels": labels}, "spec": spec})
    assert refusal(cluster).startswith(peer)  # Even before its pod is ready.
    wait_until(lambda: f"Deployment kube-system/{name} has available replicas" in refusal(cluster))
    cluster.patch(f"{DEPLOYMENTS}/{name}", {"spec": {"replicas": 0}})
    wait_until(lambda: not refusal(cluster))
