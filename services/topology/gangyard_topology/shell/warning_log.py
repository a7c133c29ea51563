"""Logs what can't be offered: once, however many nodes it concerns and however long it lasts."""

from collections import Counter
from collections.abc import Iterable

import structlog

log = structlog.get_logger()


class WarningLog:
    def __init__(self) -> None:
        self._by_node: dict[str, frozenset[str]] = {}
        self._node_counts: Counter[str] = Counter()

    def put(self, node: str, warnings: Iterable[str]) -> None:
        """Replaces the warnings of a node, or with "" those of the cluster."""
        old, new = self._by_node.pop(node, frozenset()), frozenset(warnings)
        if new:
            self._by_node[node] = new
        for warning in sorted(new - old):
            self._node_counts[warning] += 1
            if self._node_counts[warning] == 1:
                log.warning(warning, **({"first_node": node} if node else {}))
        for warning in old - new:
            self._node_counts[warning] -= 1
            if not self._node_counts[warning]:
                del self._node_counts[warning]
