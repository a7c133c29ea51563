"""Jobs that ran before Gangyard came, and that nobody had queued."""

from gangyard.kube.client import Kube
from gangyard.kube.conditions import milliseconds
from gangyard.kube.objects import find

_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gangyard"

LEFT_ALONE = (
    "It ran without a Workload before Gangyard was installed, so it is left alone and holds no "
    "quota. Suspend it to have it queued"
)


async def installed_at(kube: Kube) -> int:
    """Every queued job that is younger has been held by our webhook."""
    webhooks = await find(kube, _WEBHOOKS)
    return milliseconds(webhooks["metadata"]["creationTimestamp"]) if webhooks else 0
