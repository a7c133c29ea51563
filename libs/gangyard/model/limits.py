"""How long a workload may run, by what was declared."""

from gangyard.model.workloads import Workload, WorkloadSpec


def takes_default(spec: WorkloadSpec) -> bool:
    return spec.max_run_seconds is None and spec.attempt_seconds is None and not spec.endless


def limit_ms(record: Workload, default_seconds: int | None) -> int | None:
    """The longest that its present or next attempt may last. The default is its queue's."""
    spec = record.spec
    if spec.max_run_seconds is None:
        by_default = default_seconds is not None and takes_default(spec)
        seconds = default_seconds if by_default else spec.attempt_seconds
        return None if seconds is None else 1000 * seconds
    left = max(0, 1000 * spec.max_run_seconds - record.status.past_run_ms)
    return left if spec.attempt_seconds is None else min(left, 1000 * spec.attempt_seconds)


def ends_by(record: Workload) -> int | None:
    """None without a limit, and until it is admitted."""
    grant = record.status.grant
    if grant is None or grant.admitted_at is None:
        return None
    limit = limit_ms(record, grant.default_limit_seconds)
    return None if limit is None else grant.admitted_at + limit
