"""Errors that reach users. Each has one gRPC status code, and prints without a traceback."""


class GangyardError(Exception):
    """The base of every error that Gangyard raises on purpose."""


class InvalidInputError(GangyardError):
    """The request is wrong in itself, and nothing was changed (INVALID_ARGUMENT)."""


class NotFoundError(GangyardError):
    """The named object does not exist (NOT_FOUND)."""


class AlreadyExistsError(GangyardError):
    """The name is taken by something different (ALREADY_EXISTS)."""


class PreconditionError(GangyardError):
    """The object's state does not allow the request (FAILED_PRECONDITION)."""


class NewerFormatError(PreconditionError):
    """A newer release stored this, so it must be neither read as if damaged, nor replaced."""


class ResyncError(GangyardError):
    """The caller's view is too old to continue from; it must start afresh (OUT_OF_RANGE)."""


class UnavailableError(GangyardError):
    """A service can't be reached or is not ready. The call may be repeated (UNAVAILABLE)."""


class UnauthenticatedError(GangyardError):
    """The call has no token, or one that the server does not accept (UNAUTHENTICATED)."""


class PermissionDeniedError(GangyardError):
    """The caller is known, and may not do this (PERMISSION_DENIED)."""


class LimitError(GangyardError):
    """The request is past one of the stated limits (RESOURCE_EXHAUSTED)."""


class InvariantError(AssertionError):
    """A core's bookkeeping disagrees with a recount: a bug."""


def first_failure(error: BaseException) -> BaseException:
    """What a task group's error stands for."""
    return first_failure(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
