"""The admission policy that refuses queued jobs from a takeover until our webhook holds them."""

import asyncio
from http import HTTPStatus

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.crds.peers import ADMISSION_API, find_if_allowed

PLACEHOLDER = "gangyard-takeover-placeholder"
# The placeholder refuses a ConfigMap of this name. No peer's webhook gets in that dry run's way.
PROBE = "gangyard-takeover-probe"

_PATIENCE_SECONDS = 30
_RETRY_SECONDS = 0.1


def policy_paths(name: str) -> tuple[str, str]:
    """Of a policy, and of its binding."""
    return (
        api_path(ADMISSION_API, "validatingadmissionpolicies", name=name),
        api_path(ADMISSION_API, "validatingadmissionpolicybindings", name=name),
    )


async def lift_placeholder(kube: Kube) -> None:
    """Returns once queued jobs get past it. The policy goes last: it marks the work as due."""
    if await find_if_allowed(kube, policy_paths(PLACEHOLDER)[0]):
        await remove_policy(kube, PLACEHOLDER)
        await until_placeholder(kube, is_in_force=False)


async def remove_policy(kube: Kube, name: str) -> None:
    for path in reversed(policy_paths(name)):
        await remove(kube, path)


async def remove(kube: Kube, path: str) -> None:
    try:
        await kube.call("DELETE", path)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise PreconditionError(f"can't delete {path}: {error}") from error


async def until_placeholder(kube: Kube, is_in_force: bool) -> None:
    """The API server takes up a change of policies within about a second."""
    path, body = api_path("v1", "configmaps", "kube-system"), {"metadata": {"name": PROBE}}
    answer = ""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                try:
                    await kube.call("POST", path, body, params={"dryRun": "All"})
                    answer = "a dry run passed"
                except (ApiError, UnavailableError) as error:
                    answer = str(error)
                if (PLACEHOLDER in answer) == is_in_force:
                    return
                await asyncio.sleep(_RETRY_SECONDS)
    except TimeoutError:
        state = "does not enforce" if is_in_force else "still enforces"
        raise PreconditionError(
            f"the API server {state} the ValidatingAdmissionPolicy {PLACEHOLDER} ({answer})"
        ) from None
