"""Admission's series that Kueue does not have."""

from gangyard.runtime.series import Kind, Labels, Series

_QUEUE = ("cluster_queue",)
_POOL = ("flavor", "resource")


def _gauge(name: str, labels: Labels, text: str) -> Series:
    return Series(f"gangyard_{name}", Kind.GAUGE, text, labels)


def _total(name: str, labels: Labels, text: str) -> Series:
    return Series(f"gangyard_{name}_total", Kind.COUNTER, text, labels)


PLACEMENT_UP = _gauge("placement_up", (), "Whether admission reaches placement")
LEDGER_UP = _gauge("ledger_up", (), "Whether usage is being recorded and saved")
CYCLE = Series(
    "gangyard_cycle_seconds",
    Kind.HISTOGRAM,
    "Length of the scheduling passes that had work, with their calls to placement",
    bounds=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
RESCUES = _total("watchdog_rescues", (), "Workloads that started only at the watchdog's retry")
AUDIT_DRIFT = _total("audit_drift", ("kind",), "Drift that the audit has found")
AUDIT_SPARED = _gauge("audit_spared", ("kind",), "Pods and child jobs that outlast their job")
AUDIT_AGE = _gauge("audit_age_seconds", (), "Time since the audit last looked at everything")

WAITING = _gauge("waiting_workloads", (*_QUEUE, "obstacle"), "Workloads by their first obstacle")
OLDEST = _gauge("oldest_wait_seconds", _QUEUE, "The longest wait of a workload that may yet start")
HOPELESS = _gauge("never_starting_workloads", _QUEUE, "Workloads known to be unable ever to start")
DAMAGED = _gauge("damaged_workloads", _QUEUE, "Gangs with lost pods that have no new node yet")
REPAIRS = _total("repairs", _QUEUE, "Gangs made whole again without an eviction")
EVICTIONS = _total("evictions", (*_QUEUE, "reason"), "Evictions, with every reason from 0 on")
LOST = _total("lost_gpu_seconds", (*_QUEUE, "reason"), "Unsaved work that evictions threw away")
DESERVED = _gauge("queue_deserved", (*_QUEUE, "resource"), "A Volcano queue's share now")

QUOTA = _gauge("flavor_quota", (*_POOL, "deferred"), "Nominal quota of all queues and cohorts")
CAPACITY = _gauge("flavor_capacity", _POOL, "Allocatable on all of the flavor's nodes")
HEALTHY = _gauge("flavor_healthy_capacity", _POOL, "Allocatable on its ready, uncordoned nodes")
DRIFT = _gauge("flavor_quota_drift", _POOL, "Quota that is not deferred, less healthy capacity")
TOTAL_DRIFT = _gauge("quota_drift", ("resource",), "The drift of all flavors, each node once")
FREE = _gauge("flavor_free", _POOL, "Healthy capacity that no reservation or pod takes")
STRANDED = _gauge("flavor_stranded", _POOL, "Free accelerators on partly used nodes")
LARGEST_GANG = _gauge(
    "flavor_largest_gang",
    (*_POOL, "tree", "tier"),
    "Accelerators of the largest gang of whole nodes that fits in one domain now",
)

# Gauges, since a finding is withdrawn if an autoscaler turns out to have been at work.
DIFFERENCES = _gauge("shadow_findings", ("kind",), "Differences from the peer since the start")
DIFFERENT_TIME = _gauge("shadow_gpu_seconds", ("kind",), "GPU time of those differences")
DIFFERENT_GPUS = _gauge("shadow_gpus", ("kind",), "GPUs of the differences that last now")
FORBIDDEN = _gauge("shadow_forbidden", ("resource",), "A kind that shadow mode may not read")
