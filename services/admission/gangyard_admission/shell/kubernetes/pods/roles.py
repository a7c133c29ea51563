"""Live pods, by their pod set."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from gangyard.manifests import Json
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.roles import ROLE_ANNOTATION, shape_hash
from gangyard_admission.shell.kubernetes.pods.pod import Pod


def by_set(pods: Iterable[Pod], set_of: Callable[[Pod], str]) -> dict[str, list[Pod]]:
    members = defaultdict(list)
    for pod in pods:
        members[set_of(pod)].append(pod)
    return members


def role_among(pod_sets: Sequence[JobPodSet], pod: Pod) -> str:
    """Kueue names a set by a hash of its own, which a pod that it has not seen lacks."""
    if ROLE_ANNOTATION in pod.metadata.annotations or any(e.name == pod.role for e in pod_sets):
        return pod.role
    # Its templates have no metadata, and ours always do.
    kueues = (each for each in pod_sets if not each.template.get("metadata"))
    shape = _of_spec(pod.template)
    return next((each.name for each in kueues if _of_spec(each.template) == shape), pod.role)


def _of_spec(template: Json) -> str:
    return shape_hash({"spec": template.get("spec")})
