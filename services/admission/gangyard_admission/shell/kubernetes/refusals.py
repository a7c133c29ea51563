from http import HTTPStatus

from gangyard.errors import GangyardError, InvalidInputError, PreconditionError
from gangyard.kube.client import ApiError

# The object itself is at fault.
UNFIT = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


def refusal(error: ApiError, subject: str) -> GangyardError:
    """The API server's refusal, for a user."""
    # A 404 to a write says that the namespace does not exist.
    invalid = error.status in (*UNFIT, HTTPStatus.NOT_FOUND)
    kind = InvalidInputError if invalid else PreconditionError
    return kind(f"{subject}: the API server refuses it: {error}")
