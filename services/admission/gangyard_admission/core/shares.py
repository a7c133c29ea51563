"""Fair sharing's measure of how much a queue or a cohort borrows."""

import math

from gangyard.model.resources import MAX_AMOUNT
from gangyard_admission.core.quota_tree import QuotaNode, Usage

# Whether it borrows with weight 0, which outranks every weighted share; then the share.
Share = tuple[bool, float]

NO_SHARE: Share = (False, 0.0)


def share_of(node: QuotaNode, less: Usage | None = None) -> Share:
    """As it would be if the node used so much `less`."""
    if (parent := node.parent) is None:
        return NO_SHARE
    borrowed: dict[str, int] = {}
    for pool, used in node.used.items():
        if (amount := used - node.total[pool] - (less.get(pool, 0) if less else 0)) > 0:
            borrowed[pool[1]] = borrowed.get(pool[1], 0) + amount
    dominant = 0.0
    for resource, amount in borrowed.items():
        if (lendable := parent.lendable(resource)) and (
            part := 1000 * amount / lendable
        ) > dominant:
            dominant = part
    if dominant and not node.weight:
        return True, dominant
    return False, dominant and dominant / node.weight


def reported_share(node: QuotaNode) -> int:
    unweighted, share = share_of(node)
    return MAX_AMOUNT if unweighted else min(MAX_AMOUNT, math.ceil(share))
