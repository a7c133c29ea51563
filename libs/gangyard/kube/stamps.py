"""The revision of the release that last installed a CRD or a webhook configuration."""

from gangyard.kube.objects import Json
from gangyard.revision import REVISION

REVISION_ANNOTATION = "gangyard.dev/revision"


def revision_of(installed: Json) -> int:
    """0 if it names none."""
    text = installed["metadata"].get("annotations", {}).get(REVISION_ANNOTATION, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def is_newer(installed: Json) -> bool:
    return revision_of(installed) > REVISION


def stamped(body: Json) -> Json:
    metadata = body["metadata"]
    annotations = metadata.get("annotations", {}) | {REVISION_ANNOTATION: str(REVISION)}
    return body | {"metadata": metadata | {"annotations": annotations}}
