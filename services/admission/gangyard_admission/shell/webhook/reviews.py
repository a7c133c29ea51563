"""The envelopes of the API server's AdmissionReview and ConversionReview."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import msgspec

from gangyard.errors import InvalidInputError, LimitError, UnavailableError
from gangyard.manifests import Json, convert

# Past 4,096 characters in all, the API server cuts each warning to 256.
_MAX_WARNING = 1500


class Approval(NamedTuple):
    """`changes` has the new value for each JSON pointer. `queued` is what will be queued."""

    changes: Json | None = None
    warnings: Sequence[str] = ()
    queued: Json | None = None


# Takes the object and, on UPDATE, the stored one. Refuses by raising InvalidInputError.
Reviewer = Callable[[Json, Json | None], Approval | Awaitable[Approval]]
# Gives the warnings for an object that is about to be queued, or raises LimitError.
Foreseer = Callable[[Json], Awaitable[list[str]]]


async def answer_admission(reviewer: Reviewer, foresee: Foreseer | None, review: Json) -> Json:
    request = review["request"]
    try:
        approval = reviewer(request["object"], request.get("oldObject"))
        if not isinstance(approval, Approval):
            approval = await approval
        foreseen = await foresee(approval.queued) if foresee and approval.queued else []
    except LimitError as error:  # As for a ResourceQuota. Clients would repeat a 429 at once.
        return _reply(review, allowed=False, status={"code": 403, "message": str(error)})
    except InvalidInputError as error:
        return _reply(review, allowed=False, status={"code": 400, "message": str(error)})
    except UnavailableError as error:
        return _reply(review, allowed=False, status={"code": 503, "message": str(error)})
    warnings = list(map(_as_header, (*foreseen, *approval.warnings)))
    if not approval.changes:
        return _reply(review, allowed=True, warnings=warnings)
    patch = [{"op": "add", "path": path, "value": new} for path, new in approval.changes.items()]
    return _reply(
        review,
        allowed=True,
        warnings=warnings,
        patchType="JSONPatch",
        patch=base64.b64encode(msgspec.json.encode(patch)).decode(),
    )


async def answer_conversion(review: Json) -> Json:
    request = review["request"]
    try:
        converted = [convert(body, request["desiredAPIVersion"]) for body in request["objects"]]
    except InvalidInputError as error:
        return _reply(review, result={"status": "Failure", "message": str(error)})
    for body in converted:  # The API server keeps its own, and would decode these for nothing.
        body.get("metadata", {}).pop("managedFields", None)
    return _reply(review, result={"status": "Success"}, convertedObjects=converted)


def _as_header(warning: str) -> str:
    """The API server drops a warning that has a control character."""
    line = "".join(each if each.isprintable() else " " for each in warning)
    return line if len(line) <= _MAX_WARNING else f"{line[: _MAX_WARNING - 3]}..."


def _reply(review: Json, **response: object) -> Json:
    return {
        "apiVersion": review["apiVersion"],
        "kind": review["kind"],
        "response": {"uid": review["request"]["uid"], **response},
    }
