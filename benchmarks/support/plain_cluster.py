"""The tests' control plane as it runs in production, and what its processes have done."""

import re
from collections import Counter

from tests.support.cluster import Cluster

_REQUESTS = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')


class PlainCluster(Cluster):
    """With Go's own defaults, and without the stand-in kubelet."""

    go_settings = ()
    has_kubelet = False

    def pids(self) -> dict[str, int]:
        return {name: process.pid for name, process in self._processes.items()}

    def writes(self) -> Counter[str]:
        """So far, refused ones too, by verb and resource."""
        counts: Counter[str] = Counter()
        for text, count in _REQUESTS.findall(self.get("/metrics")):
            labels = dict(_LABEL.findall(text))
            if labels["verb"] not in ("GET", "LIST", "WATCH"):
                resource = "/".join(filter(None, (labels["resource"], labels["subresource"])))
                counts[f"{labels['verb']} {resource}"] += int(float(count))
        return counts
