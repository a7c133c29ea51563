"""Which reviewer answers each of the webhooks for pods and their owners."""

from gangyard.model.settings import Settings
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.pods.gangs import Gangs
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.webhook import pod_rows
from gangyard_admission.shell.webhook.pods import PodReviewer, review_resize, review_update
from gangyard_admission.shell.webhook.reviews import Reviewer
from gangyard_admission.shell.webhook.serving import ServingReviewer


def pod_reviewers(
    gangs: Gangs, catalog: Catalog, ancestry: Ancestry, settings: Settings
) -> dict[str, Reviewer]:
    def is_opted_in(namespace: str) -> bool:
        return settings.manage_unlabelled_jobs or catalog.has_default_queue(namespace)

    pods = PodReviewer(ancestry, is_opted_in, gangs.may_defer)
    owners = ServingReviewer(ancestry, is_opted_in, settings.tpu)
    return {
        pod_rows.QUEUED_PODS: pods.labelled,
        pod_rows.UNLABELLED_PODS: pods.unlabelled,
        pod_rows.DEFAULT_QUEUE_PODS: pods.unlabelled,
        pod_rows.COSCHEDULED_PODS: pods.coscheduled,
        pod_rows.SPECIAL_PODS: pods.special,
        pod_rows.POD_UPDATES: review_update,
        pod_rows.POD_RESIZES: review_resize,
        pod_rows.SERVING: owners.labelled,
        pod_rows.UNLABELLED_SERVING: owners.unlabelled,
        pod_rows.DEFAULT_QUEUE_SERVING: owners.unlabelled,
    }
