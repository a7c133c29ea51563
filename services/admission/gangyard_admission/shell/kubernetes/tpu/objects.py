"""A Slice as GKE spells it, with our marks on it."""

from gangyard.kube.conditions import Conditions, milliseconds, timestamp
from gangyard.kube.labels import RESERVATION_ANNOTATION
from gangyard.manifests import Json, Kind
from gangyard.manifests.tpu.keys import ACCELERATOR
from gangyard_admission.shell.kubernetes.tpu.naming import label_value
from gangyard_admission.shell.kubernetes.tpu.state import Claim, Create, Slice, User, Wiring

SLICE = Kind("Slice", "accelerator.gke.io/v1beta1", "slices")

_MARK = "gangyard.dev/slice"
_REUSABLE, _SINGLE_USE = "reusable", "single-use"
_IDLE_SINCE = "gangyard.dev/idle-since"
_OWNER_NAMESPACE = "accelerator.gke.io/owner-workload-namespace"
_OWNER_NAME = "accelerator.gke.io/owner-workload-name"
_OWNER_POD_SET = "accelerator.gke.io/owner-podset-name"
_USED_BY_NAMESPACE = "kueue.gke.io/tpu-slice-used-by-namespace"
_USED_BY_WORKLOAD = "kueue.gke.io/tpu-slice-used-by-workload"


def read_slice(body: Json) -> Slice:
    metadata, spec = body["metadata"], body.get("spec", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    ready, ours = Conditions.of(body).get("Ready", {}), _MARK in labels
    user = User(
        annotations.get(RESERVATION_ANNOTATION, "") if ours else "",
        annotations.get(_OWNER_NAMESPACE) or labels.get(_USED_BY_NAMESPACE, ""),
        annotations.get(_OWNER_NAME) or labels.get(_USED_BY_WORKLOAD, ""),
    )
    created = metadata["creationTimestamp"]
    return Slice(
        metadata["name"],
        metadata["uid"],
        metadata["resourceVersion"],
        Wiring(spec.get("topology", ""), tuple(spec.get("partitionIds", ()))),
        ours,
        created_at=milliseconds(created),
        changed_at=_end_of_second(ready.get("lastTransitionTime") or created),
        status=ready.get("reason") or "CREATED",
        message=ready.get("message", ""),
        terminating="deletionTimestamp" in metadata,
        reusable=labels.get(_MARK) == _REUSABLE,
        user=user if (user.reservation if ours else user.workload) else None,
        idle_since=_end_of_second(annotations.get(_IDLE_SINCE, "")) or None,
        deleted_at=_end_of_second(metadata.get("deletionTimestamp", "")),
    )


def new_slice(create: Create) -> Json:
    wiring = create.wiring
    return {
        "apiVersion": SLICE.api_version,
        "kind": SLICE.kind,
        "metadata": {"name": create.name, **_marks(create)},
        "spec": {"type": ACCELERATOR, "topology": wiring.topology, "partitionIds": wiring.ids},
    }


def claiming(claim: Claim) -> Json:
    """A merge patch, as is `releasing`."""
    marks = _marks(claim)
    marks["annotations"][_IDLE_SINCE] = None
    return {"metadata": marks}


def releasing(now: int) -> Json:
    annotations = (RESERVATION_ANNOTATION, _OWNER_NAMESPACE, _OWNER_NAME, _OWNER_POD_SET)
    return {
        "metadata": {
            "labels": dict.fromkeys((_USED_BY_NAMESPACE, _USED_BY_WORKLOAD)),
            "annotations": dict.fromkeys(annotations) | {_IDLE_SINCE: timestamp(now)},
        }
    }


def _marks(action: Create | Claim) -> Json:
    user = action.user
    return {
        "labels": {
            _MARK: _REUSABLE if action.reusable else _SINGLE_USE,
            _USED_BY_NAMESPACE: user.namespace,
            _USED_BY_WORKLOAD: label_value(user.workload),
        },
        "annotations": {
            RESERVATION_ANNOTATION: user.reservation,
            _OWNER_NAMESPACE: user.namespace,
            _OWNER_NAME: user.workload,
        }
        | ({_OWNER_POD_SET: action.pod_set} if action.pod_set else {}),
    }


def _end_of_second(text: str) -> int:
    """Timestamps count seconds, and no time limit may end early. 0 for what is no timestamp."""
    start = milliseconds(text)
    return start and start + 999
