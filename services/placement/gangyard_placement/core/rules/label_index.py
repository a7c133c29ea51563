"""Finds the selectors that may match some labels, without trying all of them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from gangyard.model.selectors import Selector

Item = TypeVar("Item", bound=Hashable)


class LabelIndex(Generic[Item]):
    """An item is filed under one label that each of its alternative selectors requires."""

    def __init__(self) -> None:
        self._filed: dict[tuple[str, str] | None, dict[Item, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._filed)

    def add(self, item: Item, alternatives: Iterable[Selector]) -> None:
        for label in _anchors(alternatives):
            self._filed.setdefault(label, {})[item] = None

    def remove(self, item: Item, alternatives: Iterable[Selector]) -> None:
        for label in set(_anchors(alternatives)):
            del self._filed[label][item]
            if not self._filed[label]:
                del self._filed[label]

    def candidates(self, labels: Mapping[str, str]) -> Iterable[Item]:
        found = dict(self._filed.get(None, {}))
        for label in labels.items():
            if label in self._filed:
                found |= self._filed[label]
        return found


def _anchors(alternatives: Iterable[Selector]) -> Iterator[tuple[str, str] | None]:
    for selector in alternatives:
        anchor = next((each for each in selector if each.operator == "In"), None)
        if anchor is None:
            yield None
        else:
            yield from ((anchor.key, value) for value in anchor.values)
