"""The namespaces whose jobs may be held without a queue label."""

from gangyard.model.selectors import NAMESPACE_NAME_LABEL, Requirement, Selector
from gangyard.model.settings import Settings

_SYSTEM_NAMESPACES = ("kube-system", "gangyard-system")


def manageable_namespaces(settings: Settings) -> Selector:
    if settings.managed_namespaces is None:
        return (Requirement(NAMESPACE_NAME_LABEL, "NotIn", _SYSTEM_NAMESPACES),)
    return settings.managed_namespaces
