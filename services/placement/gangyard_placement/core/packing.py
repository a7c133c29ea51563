"""Chooses the nodes for one pod set. It finds a place whenever there is one."""

from bisect import bisect_left

import numpy as np

from gangyard_placement.core import ranking
from gangyard_placement.core.descent import Descent, deal, node_criteria
from gangyard_placement.core.fitting import Offer
from gangyard_placement.core.layout import Layout
from gangyard_placement.core.nodes import Ints
from gangyard_placement.core.shapes import Grains, Shape, grains_of
from gangyard_placement.core.tile_choice import choose_tiles


def pack(offer: Offer, count: int, spare: int = 0) -> Ints | None:
    """The table row of each pod's node, by rank. The offer's chooser is not heeded."""
    shape = offer.shape
    if shape.tiled:
        return choose_tiles(offer, count)
    if shape.compact and shape.layout:
        return _compact(offer, shape.layout, count, spare)
    return _best_fit(offer, count)


def favoured(offer: Offer, count: int, level: int | None, grains: Grains = ()) -> Ints:
    """The part of the fit that suits the preferences best, and still holds the pods at `level`."""
    shape, fit, penalty = offer.shape, offer.fit, offer.penalty

    def holds(less: Ints) -> bool:
        return shape.most_within(less, level, grains) >= count

    for cap in offer.soft_caps:
        fit = less if holds(less := np.minimum(fit, cap)) else fit
    if offer.apart:
        each = bisect_left(range(count), True, 1, key=lambda n: holds(np.minimum(fit, n)))
        fit = np.minimum(fit, each) if each < count else fit
    if penalty is not None and len(values := penalty[fit > 0]):
        worst = values.min()
        if not holds(fit * (penalty == worst)):
            values = np.unique(values)
            worst = values[
                bisect_left(values[:-1], True, key=lambda n: holds(fit * (penalty <= n)))
            ]
        fit = fit * (penalty <= worst)
    if offer.spread and shape.strands is not None and holds(less := fit * ~shape.strands):
        return less
    return fit


def _best_fit(offer: Offer, count: int) -> Ints | None:
    """Fills the fullest nodes first."""
    # The ranking alone sees to the penalty, unless pods are dealt to many nodes.
    narrows = offer.soft_caps or offer.spread or offer.apart
    fit = favoured(offer, count, None) if narrows else offer.fit
    rows = (fit > 0).nonzero()[0]
    if len(rows) < count and (count == 1 or np.add.reduce(fit) < count):
        return None
    criteria = node_criteria(offer, fit)
    if count == 1:
        return rows if len(rows) == 1 else ranking.best(rows, criteria)
    rows = ranking.ranked(rows, criteria)[:count]
    rows = rows.repeat(deal(offer, fit[rows], count))
    return offer.shape.layout.in_tree_order(rows) if offer.shape.layout else np.sort(rows)


def _compact(offer: Offer, layout: Layout, count: int, spare: int) -> Ints | None:
    shape = offer.shape
    inside = offer._replace(fit=offer.fit * layout.members)
    if any(not run.required for run in shape.runs):
        rows = _with_soft_slices(inside, layout, count)
    else:
        rows = _closest(inside, layout, count, shape.grains, spare)
    if rows is None and shape.bound is None and offer.fit.sum() > inside.fit.sum():
        return _closest(offer, layout, count, ())
    return rows


def _closest(
    offer: Offer, layout: Layout, count: int, grains: Grains, spare: int = 0
) -> Ints | None:
    """Takes the tightest domain of the lowest level that holds the set, or else spans domains."""
    shape, fit, start = offer.shape, offer.fit, 0
    if offer.has_wishes or spare:
        # Preferences count for more than a tier lower than the one asked for.
        reach = _reach(shape, layout.sums(fit, grains), count)
        fit = favoured(offer, count, reach, grains)
        if spare and reach is not None:
            fit = _with_room_to_grow(offer, layout, fit, reach, count, count + spare)
        start = (layout.top + 1 if reach is None else reach) if offer.spread else 0
    fits = [fit] if shape.strands is None else [fit * ~shape.strands, fit]
    options = [Descent(offer, layout, each, grains) for each in fits]
    for level in range(start, (layout.top if shape.bound is None else shape.bound) + 1):
        for option in options:
            if len(sufficient := (option.sums[level] >= count).nonzero()[0]):
                return option.inside_one(level, sufficient, count)
    for option in options if shape.bound is None else ():
        if option.sums[-1].sum() >= count:
            return option.across(layout.top, option.sums[-1].nonzero()[0], count)
    return None


def _reach(shape: Shape, sums: list[Ints], count: int) -> int | None:
    """The level asked for, or the next that holds the pods. None is the whole cluster."""
    if shape.level is None or shape.bound is not None:
        return shape.bound
    return _lowest(sums, count, shape.level)


def _lowest(sums: list[Ints], count: int, start: int = 0) -> int | None:
    return next((at for at in range(start, len(sums)) if sums[at].max(initial=0) >= count), None)


def _with_room_to_grow(
    offer: Offer, layout: Layout, fit: Ints, reach: int, count: int, wanted: int
) -> Ints:
    """Keeps the closest domain that holds as many of the spare pods as any within reach."""
    descent = Descent(offer, layout, fit, ())
    wanted = min(wanted, int(descent.sums[reach].max(initial=0)))
    level = _lowest(descent.sums, wanted)
    if wanted <= count or level is None or offer.spread:
        return fit
    sufficient = (descent.sums[level] >= wanted).nonzero()[0]
    (domain,) = ranking.best(sufficient, descent.criteria(level, wanted))
    kept: Ints = fit * (layout.domain_of[level] == domain)
    return kept


def _with_soft_slices(offer: Offer, layout: Layout, count: int) -> Ints | None:
    """Widens those that can't be kept, and then still keeps as many of them as it can."""
    shape, fit = offer.shape, offer.fit
    if shape.most(fit) < count:
        return None
    runs = [run for run in shape.runs if run.required]
    for run in reversed(shape.runs):
        for level in () if run.required else range(run.level, layout.top + 1):
            with_it = [*runs, run._replace(level=level)]
            if shape.most_within(fit, shape.bound, grains_of(with_it, layout)) >= count:
                runs = with_it
                break
    asked, possible = grains_of(shape.runs, layout), grains_of(runs, layout)
    if possible == asked:
        return _closest(offer, layout, count, asked)
    sums, whole = layout.sums(fit, possible), layout.sums(fit, asked)
    if (lowest := _lowest(sums, count)) is not None:
        criteria = (-np.minimum(whole[lowest], count), None), (sums[lowest], None)
        (domain,) = ranking.best((sums[lowest] >= count).nonzero()[0], criteria)
        fit = fit * (layout.domain_of[lowest] == domain)
    size = asked[-1]
    kept = min(count, shape.most_within(fit, None, asked)) // size * size
    stages = []
    for pods, grains in (kept, asked), (count - kept, possible):
        if pods:
            rows = _closest(offer._replace(fit=fit), layout, pods, grains)
            if rows is None:
                return None
            fit = fit - np.bincount(rows, minlength=len(fit))
            stages.append(rows)
    rows, end = np.concatenate(stages), count // size * size
    slices = rows[:end].reshape(-1, size)
    in_order = slices[layout.domain_of[0][slices[:, 0]].argsort(kind="stable")]
    return np.concatenate((in_order.ravel(), rows[end:]))
