"""Finds a peer's workloads by a name or a KIND/NAME, as a user types it."""

from gangyard.errors import InvalidInputError
from gangyard.manifests import KINDS
from gangyard.manifests.findings import quoted
from gangyard.model.workloads import State
from gangyard_admission.shell.kubernetes.job_lookup import is_spelt
from gangyard_admission.shell.near_misses import no_such_kind
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.shadow.mirror import Mirror


def workloads_named(mirror: Mirror, published: Published, namespace: str, text: str) -> list[str]:
    """The unfinished ones, oldest first, or else the latest."""
    spelling, slash, name = text.rpartition("/")
    if slash and is_spelt(KINDS["Workload"], spelling):
        return [name] if published.get(namespace, name) else []
    kinds = {each.kind.lower() for each in KINDS.values() if is_spelt(each, spelling)}
    found = [
        (job.kind.lower(), sighting.workload)
        for sighting in mirror.of_job(namespace, name)
        for job in sighting.jobs
        if job.name == name and (not slash or job.kind.lower() in {spelling.lower(), *kinds})
    ]
    if slash and not (found or kinds):
        raise no_such_kind(spelling, (each.id for each in KINDS.values() if each.namespaced))
    workloads = sorted({each.uid: each for _, each in found}.values(), key=lambda w: w.created_at)
    unfinished = [each for each in workloads if each.status.state is not State.FINISHED]
    rivals = sorted({f"{kind}/{name}" for kind, each in found if each in unfinished})
    if unfinished[1:] and rivals[1:]:
        raise InvalidInputError(f"{quoted(name)} is ambiguous: give one of {', '.join(rivals)}")
    return [each.name for each in unfinished or workloads[-1:]]
