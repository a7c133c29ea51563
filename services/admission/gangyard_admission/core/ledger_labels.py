"""Keeps labels with many values from swelling the ledger. No time is dropped, only detail."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from gangyard.model.labels import JOB_UID_LABEL
from gangyard_admission.core.ledger import Account, Labels, Sheet, enter

# No label can have this as its key or value, and no namespace as its name.
OTHER = "(other)"
# In place of all the labels of a workload.
UNKNOWN: Labels = ((OTHER, OTHER),)

MAX_VALUES = 1000
MAX_COMBINATIONS = 20_000

# Controllers put these on every job, each time with a new value.
UNRECORDED = frozenset(
    {
        "batch.kubernetes.io/controller-uid",
        "batch.kubernetes.io/job-name",
        "controller-revision-hash",
        "controller-uid",
        "job-name",
        JOB_UID_LABEL,
        "pod-template-hash",
    }
)


class LabelLimits:
    """First come, first kept. Each key has its own limit, so a run's ID can't crowd out teams."""

    def __init__(self, in_use: Iterable[Labels]) -> None:
        self._combinations = set(in_use)
        self._values: dict[str, set[str]] = defaultdict(set)
        for labels in self._combinations:
            self._note(labels)

    def kept(self, given: Mapping[str, str]) -> Labels:
        if (pairs := tuple(sorted(given.items()))) in self._combinations:
            return pairs
        labels = tuple(
            (key, value if self._has_room(key, value) else OTHER)
            for key, value in pairs
            if key not in UNRECORDED
        )
        if labels and labels not in self._combinations:
            if len(self._combinations) >= MAX_COMBINATIONS:
                return UNKNOWN
            self._combinations.add(labels)
            self._note(labels)
        return labels

    def _has_room(self, key: str, value: str) -> bool:
        values = self._values.get(key, ())
        return len(values) < MAX_VALUES or value in values

    def _note(self, labels: Labels) -> None:
        for key, value in labels:
            self._values[key].add(value)


def with_top_values(sheet: Sheet, most: int) -> Sheet:
    """Each label keeps the values that used most."""
    times: dict[str, Counter[str]] = defaultdict(Counter)
    for account, (total, _) in sheet.items():
        for key, value in account.labels:
            times[key][value] += total
    top = {(key, value) for key, each in times.items() for value, _ in each.most_common(most)}

    def thinned(account: Account) -> Account:
        labels = tuple(pair if pair in top else (pair[0], OTHER) for pair in account.labels)
        return account._replace(labels=labels)

    return _regrouped(sheet, thinned)


def without_labels(sheet: Sheet) -> Sheet:
    return _regrouped(sheet, lambda account: account._replace(labels=account.labels and UNKNOWN))


def without_namespaces(sheet: Sheet) -> Sheet:
    return _regrouped(sheet, lambda account: account._replace(namespace=OTHER))


def _regrouped(sheet: Sheet, rename: Callable[[Account], Account]) -> Sheet:
    result: Sheet = {}
    for account, times in sheet.items():
        enter(result, rename(account), *times)
    return result
