"""Admission checks: between a reservation and the admission."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangyard.model.workloads import Check, CheckState, Grant
from gangyard_admission.core import grants
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.registry import Registry


def checks_due(registry: Registry, entry: Entry, grant: Grant) -> tuple[Check, ...]:
    """What its queue asks for now, with the answers so far."""
    directory = registry.directory
    names = directory.checks_for(directory.queue(grant.cluster_queue), grants.flavor_names(grant))
    known = {check.name: check for check in entry.record.status.checks}
    return tuple(known.get(name) or Check(name, changed_at=registry.now) for name in names)


def answered(checks: Sequence[Check], answers: Sequence[Check], now: int) -> tuple[Check, ...]:
    """Answers to checks that it doesn't have are dropped."""
    by_name = {answer.name: answer for answer in answers}

    def update(check: Check) -> Check:
        answer = by_name.get(check.name, check)
        changed_at = answer.changed_at or (check.changed_at if check.state is answer.state else now)
        return replace(answer, changed_at=changed_at, retries=check.retries)

    return tuple(map(update, checks))


def pending(checks: Sequence[Check], now: int) -> tuple[Check, ...]:
    return tuple(
        check
        if check.state is CheckState.PENDING
        else Check(
            check.name, changed_at=now, retries=check.retries + (check.state is CheckState.RETRY)
        )
        for check in checks
    )


def all_passed(checks: Sequence[Check]) -> bool:
    return all(check.state is CheckState.READY for check in checks)


def verdict(check: Check, deed: str) -> str:
    return f"Admission check {check.name} {deed}{f': {check.message}' if check.message else '.'}"
