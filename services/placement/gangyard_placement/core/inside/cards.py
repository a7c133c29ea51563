"""Fits containers onto shared GPUs, best fit first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, count, islice
from typing import NamedTuple

import msgspec

from gangyard.model.devices import GPU_SHARE, MIG, Card, CardFilter, Geometry, Share
from gangyard_placement.core.inside.needs import Ask, Need

_ALL_CORES = 100
_MOST_SHARES = 1024
_MOST_TRIALS = 2000


class Use(NamedTuple):
    """What is taken of one card. A MIG card keeps its `geometry` while any instance is in use."""

    users: int = 0
    memory: int = 0
    cores: int = 0
    geometry: str = ""
    instances: frozenset[int] = frozenset()

    def plus(self, share: Share) -> "Use":
        return Use(
            self.users + 1,
            self.memory + share.memory,
            self.cores + share.cores,
            self.geometry or share.geometry,
            self.instances | {share.instance} if share.geometry else self.instances,
        )


class Rack:
    """A node's cards without their ids, so that equal nodes share one object."""

    def __init__(self, cards: tuple[Card, ...]) -> None:
        self.cards = cards


_rack = lru_cache(maxsize=4096)(Rack)


def rack_of(cards: Sequence[Card]) -> Rack:
    return _rack(tuple(msgspec.structs.replace(card, id="") for card in cards))


# A share, and the position of its card in the rack. The share itself names no card.
Pick = tuple[int, Share]


class Cards(NamedTuple):
    rack: Rack
    uses: tuple[Use, ...]

    def plus(self, picks: Iterable[Pick]) -> "Cards":
        uses = list(self.uses)
        for position, share in picks:
            uses[position] = uses[position].plus(share)
        return Cards(self.rack, tuple(uses))

    def holds(self, picks: Iterable[Pick]) -> bool:
        cards = self
        for position, share in picks:
            if not _takes(self.rack.cards[position], cards.uses[position], share):
                return False
            cards = cards.plus([(position, share)])
        return True


def barred_by_id(cards: Sequence[Card], wanted: CardFilter) -> frozenset[int]:
    return frozenset(
        position
        for position, card in enumerate(cards)
        if card.id in wanted.not_ids or (wanted.ids and card.id not in wanted.ids)
    )


def suitable(rack: Rack, need: Need, barred: frozenset[int]) -> list[int]:
    wanted = need.cards
    return [
        position
        for position, card in enumerate(rack.cards)
        if card.healthy
        and position not in barred
        and (card.mode == GPU_SHARE) == need.asks[0].older_plugin
        and wanted.mode in ("", card.mode)
        and (not wanted.models or _is_among(card, wanted.models))
        and not _is_among(card, wanted.not_models)
    ]


def _is_among(card: Card, models: Iterable[str]) -> bool:
    return any(model.upper() in card.model.upper() for model in models)


def _memory(card: Card, ask: Ask) -> int:
    if ask.percent == 100 and card.geometries:
        # No instance is quite as large as the card.
        return max(max(each.instances, default=0) for each in card.geometries) // card.unit_mib
    if ask.percent:
        return card.memory * ask.percent // 100
    return -(-ask.mib // card.unit_mib) or ask.memory


def _seats_left(card: Card, use: Use, cores: int) -> int:
    """How many more containers the share count and the cores allow."""
    if use.cores >= _ALL_CORES or (cores == _ALL_CORES and use.users):
        return 0
    shares = _MOST_SHARES if card.mode == GPU_SHARE else min(card.shares, _MOST_SHARES)
    return max(min(shares - use.users, (_ALL_CORES - use.cores) // cores if cores else shares), 0)


def _instances(card: Card, use: Use, memory: int) -> Iterator[tuple[Geometry, list[int]]]:
    """For each geometry that the card may have, its free instances that are large enough."""
    mib = memory * card.unit_mib
    for geometry in card.geometries:
        if not use.users or geometry.name == use.geometry:
            sizes = enumerate(geometry.instances)
            yield geometry, [i for i, size in sizes if size >= mib and i not in use.instances]


def _takes(card: Card, use: Use, share: Share) -> bool:
    if not (card.healthy and _seats_left(card, use, share.cores)):
        return False
    if card.mode != MIG:
        return not share.geometry and use.memory + share.memory <= card.memory
    offers = _instances(card, use, share.memory)
    return any(each.name == share.geometry and share.instance in free for each, free in offers)


def _room(card: Card, use: Use, ask: Ask) -> int:
    """How many such containers the card has room for."""
    memory, seats = _memory(card, ask), _seats_left(card, use, ask.cores)
    if card.mode == MIG:
        return min(seats, max((len(free) for _, free in _instances(card, use, memory)), default=0))
    return min(seats, max(card.memory - use.memory, 0) // memory) if memory else seats


def most_free(cards: Cards, need: Need, ask: Ask) -> int:
    """The MiB of the largest share that a suitable card has the cores and a seat for."""
    most = 0
    for position in suitable(cards.rack, need, frozenset()):
        card, use = cards.rack.cards[position], cards.uses[position]
        if not _seats_left(card, use, ask.cores):
            continue
        if card.mode == MIG:
            sizes = (each.instances[i] for each, free in _instances(card, use, 0) for i in free)
            most = max(most, max(sizes, default=0))
        else:
            most = max(most, (card.memory - use.memory) * card.unit_mib)
    return most


def _offers(cards: Cards, positions: Sequence[int], ask: Ask, container: int) -> list[Pick]:
    """Every different share that would do, the one that wastes least first."""
    ranked = []
    for position in positions:
        card, use = cards.rack.cards[position], cards.uses[position]
        if not _room(card, use, ask):
            continue
        memory = _memory(card, ask)
        if card.mode != MIG:
            waste = (card.memory - use.memory - memory) * card.unit_mib
            ranked.append(((waste, False, 0), position, Share("", memory, ask.cores, container)))
            continue
        for geometry, free in _instances(card, use, memory):
            for size, instance in {geometry.instances[i]: i for i in reversed(free)}.items():
                share = Share("", memory, ask.cores, container, geometry.name, instance)
                rank = size - memory * card.unit_mib, not use.users, -len(free)
                ranked.append((rank, position, share))
    return [(position, share) for _, position, share in sorted(ranked, key=lambda o: o[:2])]


def count_fitting(cards: Cards, need: Need, barred: frozenset[int] = frozenset()) -> int:
    positions = suitable(cards.rack, need, barred)
    if len(need.asks) > 1:
        return sum(1 for _ in islice(_one_by_one(cards, positions, need.asks), _MOST_SHARES))
    (ask,) = need.asks
    rooms = sorted(_room(cards.rack.cards[p], cards.uses[p], ask) for p in positions)
    if len(rooms) < ask.number:
        return 0
    # A pod's cards differ, so the roomiest ones can each serve every pod only once.
    return min(sum(rooms[: len(rooms) - i]) // (ask.number - i) for i in range(ask.number))


@lru_cache(maxsize=4096)
def fit(
    cards: Cards, need: Need, pods: int, barred: frozenset[int] = frozenset()
) -> tuple[tuple[Pick, ...], ...]:
    """The shares of this many pods, or of as many as fit."""
    positions = suitable(cards.rack, need, barred)
    if len(need.asks) > 1:
        return tuple(islice(_one_by_one(cards, positions, need.asks), pods))
    found = []
    for later in reversed(range(min(pods, count_fitting(cards, need, barred)))):
        found.append(_best_leaving_room(cards, positions, need.asks[0], later))
        cards = cards.plus(found[-1])
    return tuple(found)


def _best_leaving_room(
    cards: Cards, positions: Sequence[int], ask: Ask, later: int
) -> tuple[Pick, ...]:
    """The tightest shares for one pod that leave room for `later` more."""

    def serves(position: int, use: Use) -> int:
        return min(_room(cards.rack.cards[position], use, ask), later)

    now = {position: serves(position, cards.uses[position]) for position in positions}
    slack = sum(now.values()) - later * ask.number
    offers = [
        (position, share, now[position] - serves(position, cards.uses[position].plus(share)))
        for position, share in _offers(cards, positions, ask, 0)
    ]
    cheapest: dict[int, int] = {}
    for position, _, cost in offers:
        cheapest[position] = min(cost, cheapest.get(position, cost))
    picks: list[Pick] = []
    for position, share, cost in offers:
        if len(picks) < ask.number and position in cheapest:
            others = sorted(least for other, least in cheapest.items() if other != position)
            if cost + sum(others[: ask.number - len(picks) - 1]) <= slack:
                picks.append((position, share))
                slack -= cost
                del cheapest[position]
    return tuple(picks)


def _one_by_one(
    cards: Cards, positions: Sequence[int], asks: Sequence[Ask]
) -> Iterator[tuple[Pick, ...]]:
    """Pods of several containers. Each gets its best fit, with no thought for the next."""
    while picks := _backtrack(cards, positions, asks, 0, count()):
        yield picks
        cards = cards.plus(picks)


def _backtrack(
    cards: Cards, positions: Sequence[int], asks: Sequence[Ask], index: int, trials: Iterator[int]
) -> tuple[Pick, ...] | None:
    if index == len(asks):
        return ()
    tried = set()
    for picks in combinations(_offers(cards, positions, asks[index], index), asks[index].number):
        if next(trials) > _MOST_TRIALS:
            return None
        alike = tuple((cards.rack.cards[p], cards.uses[p], share) for p, share in picks)
        if alike in tried or len({position for position, _ in picks}) < len(picks):
            continue
        tried.add(alike)
        rest = _backtrack(cards.plus(picks), positions, asks, index + 1, trials)
        if rest is not None:
            return picks + rest
    return None
