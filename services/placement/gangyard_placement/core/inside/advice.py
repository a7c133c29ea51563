"""Words for pods that nodes' totals have room for, but not their zones or cards."""

from functools import partial

from gangyard.model.devices import RESTRICTED, CardFilter
from gangyard.model.resources import describe_resources
from gangyard_placement.core.inside import cards, kubelet
from gangyard_placement.core.inside.interior import State
from gangyard_placement.core.inside.needs import Need
from gangyard_placement.core.inside.view import View, objection
from gangyard_placement.core.inside.zones import Machine
from gangyard_placement.core.nodes import Mask

_VALUES_SHOWN = 4


def advise_on_kind(view: View, need: Need, nodes: Mask) -> str:
    """For `nodes` that all have the wrong policy or cards."""
    state = view.state(int(nodes.argmax()))
    if need.policy and need.policy != state.policy:
        return f"It asks for the NUMA policy {need.policy}: add such nodes, or drop that."
    if not (need.asks and (wanted := _describe_filter(need.cards))):
        return ""
    card = state.cards.rack.cards[0] if state.cards else None
    found = f", not {card.model or 'one without a type'} in mode {card.mode}" if card else ""
    return f"It accepts only GPUs {wanted}{found}: change that filter, or add such cards."


def advise_on_room(view: View, need: Need, nodes: Mask, idle: bool) -> str:
    """For `nodes` whose insides hold fewer pods than their totals."""
    state = view.state(int(nodes.argmax()))
    if objection(state, need):
        return advise_on_kind(view, need, nodes)
    if need.cards.ids or need.cards.not_ids:
        return f"It accepts only GPUs {_describe_filter(need.cards)}, which have too little room."
    if state.cards and need.asks and not _zones_are_tighter(state, need):
        told, place = _on_cards(view, need, nodes, state.cards), "card"
    elif state.zones:
        told, place = _in_zones(view, need, nodes, state.zones.machine), "zone"
    else:
        return ""
    rule, most = told
    if idle:
        change = f"Ask for less, or add {place}s that hold it."
        return f"{rule}; even idle, one {place} has at most {most}. {change}"
    return f"{rule}; the most that is free in one {place} is {most}. More must come free in one."


def _zones_are_tighter(state: State, need: Need) -> bool:
    if not (state.zones and state.cards):
        return False
    return kubelet.count_admitted(state.zones, need)[0] < cards.count_fitting(state.cards, need)


def _on_cards(view: View, need: Need, nodes: Mask, sample: cards.Cards) -> tuple[str, str]:
    unit = sample.rack.cards[0].unit_mib
    ask = max(need.asks, key=lambda each: (each.percent, each.mib or each.memory * unit))
    share = (
        f"{ask.percent}% of the memory" if ask.percent else f"{ask.mib or ask.memory * unit} MiB"
    )
    share += f" and {ask.cores}% of the cores" if ask.cores else ""
    where = "one GPU" if ask.number == 1 else f"each of {ask.number} GPUs"
    wanted = _describe_filter(need.cards)

    def free(state: State) -> int:
        return cards.most_free(state.cards, need, ask) if state.cards else 0

    return (
        f"It needs {share} on {where}{f' {wanted}' if wanted else ''}",
        f"{view.most(need, free, nodes)} MiB, of the cards with cores and a share to spare",
    )


def _in_zones(view: View, need: Need, nodes: Mask, machine: Machine) -> tuple[str, str]:
    amounts = need.total if machine.pod_scope else sorted(a for s in need.steps for a in s.amounts)
    asked = {resource: amount for resource, amount in amounts if resource in machine.index}
    most = {r: view.most(r, partial(_free_in_a_zone, r), nodes) for r in asked}
    whose = "a pod's" if machine.pod_scope or len(need.steps) == 1 else "a container's"
    where = "one zone"
    if machine.policy == RESTRICTED:
        where = "one set of zones that is the smallest possible for each resource"
    return (
        f"The NUMA policy {machine.policy} keeps {whose} {describe_resources(asked)} in {where}",
        describe_resources(most),
    )


def _free_in_a_zone(resource: str, state: State) -> int:
    zones = state.zones
    if zones is None or resource not in zones.machine.index:
        return 0
    return max(zones.free[zones.machine.index[resource]])


def _describe_filter(wanted: CardFilter) -> str:
    parts = (
        ("of type", wanted.models),
        ("of a type other than", wanted.not_models),
        ("in mode", (wanted.mode,) if wanted.mode else ()),
        ("with the UUID", wanted.ids),
        ("with a UUID other than", wanted.not_ids),
    )
    return " and ".join(f"{words} {_any_of(values)}" for words, values in parts if values)


def _any_of(values: tuple[str, ...]) -> str:
    rest = len(values) - _VALUES_SHOWN
    return " or ".join([*values[:_VALUES_SHOWN], *[f"{rest} more"] * (rest > 0)])
