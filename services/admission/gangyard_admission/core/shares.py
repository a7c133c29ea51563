"""Fair sharing's measure of how much a queue or a cohort borrows."""

import math
from collections import defaultdict

from gangyard.model.resources import MAX_AMOUNT
from gangyard_admission.core.quota_tree import QuotaNode

# Whether it borrows with weight 0, which outranks every weighted share; then the share.
Share = tuple[bool, float]

NO_SHARE: Share = (False, 0.0)


def share_of(node: QuotaNode) -> Share:
    if node.parent is None:
        return NO_SHARE
    borrowed: dict[str, int] = defaultdict(int)
    for pool, used in node.used.items():
        if used > node.total[pool]:
            borrowed[pool[1]] += used - node.total[pool]
    dominant = max(
        (
            1000 * amount / lendable
            for resource, amount in borrowed.items()
            if (lendable := node.parent.lendable(resource))
        ),
        default=0.0,
    )
    if dominant and not node.weight:
        return True, dominant
    return False, dominant and dominant / node.weight


def reported_share(node: QuotaNode) -> int:
    unweighted, share = share_of(node)
    return MAX_AMOUNT if unweighted else min(MAX_AMOUNT, math.ceil(share))
