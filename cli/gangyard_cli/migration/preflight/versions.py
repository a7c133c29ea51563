"""The versions of Kubernetes and of Kueue's CRDs."""

import re
from collections.abc import Iterator

from gangyard.kube.crds.definitions import CRDS, OLD_VERSION, STORED_VERSION
from gangyard.manifests import Json
from gangyard.manifests.kinds import KUEUE_GROUP
from gangyard_cli.migration.preflight.findings import BLOCKS, WARNS, Finding, Rule, about
from gangyard_cli.migration.preflight.snapshot import CRD, Snapshot

# Of Kubernetes 1, those that are tested. An older one blocks, and a newer one is a warning.
SUPPORTED_MINORS = range(30, 35)


def check_kubernetes(version: Json) -> Iterator[Finding]:
    """Providers add suffixes, as in v1.33.4-gke.1036000."""
    text = version["gitVersion"]
    found = re.match(r"v1\.(\d+)\.", text)
    if found and int(found[1]) in SUPPORTED_MINORS:
        return
    tested = f"Gangyard is tested on 1.{SUPPORTED_MINORS[0]} to 1.{SUPPORTED_MINORS[-1]}"
    is_old = bool(found and int(found[1]) < SUPPORTED_MINORS[0])
    fix = "upgrade the cluster first" if is_old else "try it first with `gangyard up --shadow`"
    yield Finding(is_old, Rule.KUBERNETES_VERSION, f"Kubernetes is {text}, and {tested}", fix)


async def check_crds(snapshot: Snapshot) -> list[Finding]:
    old, unmigrated = [], []
    for crd in CRDS if KUEUE_GROUP in snapshot.groups else ():
        if installed := await snapshot.found(CRD, "", crd.name):
            served = {each["name"] for each in installed["spec"]["versions"] if each["served"]}
            if STORED_VERSION not in served:
                old.append(installed)
            elif OLD_VERSION in installed["status"]["storedVersions"]:
                unmigrated.append(installed)
    return [
        *about(
            old,
            BLOCKS,
            Rule.OLD_CRD,
            f"Kueue's CRDs do not serve {STORED_VERSION}, which Gangyard needs",
            "upgrade Kueue to release 0.16 or later first",
        ),
        *about(
            unmigrated,
            WARNS,
            Rule.STORED_VERSION,
            f"objects may still be stored as {OLD_VERSION}, and nobody can read those between "
            "Kueue's stop and Gangyard's start",
            "run `gangyard takeover` while Kueue 0.16 or later still runs: it stores them anew",
        ),
    ]
