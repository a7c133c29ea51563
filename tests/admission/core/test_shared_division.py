"""The arrays give the shares that plain fractions give, and what is kept of them stays true."""

import random
from fractions import Fraction

import pytest

from gangyard.model.queues import SHARED_FLAVOR, SharedQueue, grant_name
from gangyard.model.resources import GPU, MAX_AMOUNT
from gangyard.model.settings import Entitlement, Sharing
from gangyard_admission.core.shared_layout import BUILT_IN, SharedLayout
from gangyard_admission.core.shared_order import queues_in_order
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree
from gangyard_admission.core.shared_watch import ShareWatch

RESOURCES = GPU, "memory"


def planted(queues, total, entitlement=Entitlement.EITHER):
    tree = SharedTree(Sharing(entitlement), {})
    leaves = [SharedLeaf(grant_name(queue.key), tree) for queue in queues]
    SharedLayout(tree, BUILT_IN | {queue.key: queue for queue in queues}, leaves)
    tree.total = total
    return tree


def random_tree(rng, unit):
    def amounts(chance, most):
        return {r: rng.randrange(most * unit) for r in RESOURCES if rng.random() < chance}

    queues = []
    for n in range(rng.randint(1, 14)):
        queue = SharedQueue(
            f"q{n}",
            parent=rng.choice(["", rng.choice(queues).name]) if queues else "",
            weight=rng.choice([1, 1, 2, 7, 65535]),
            guarantee=amounts(0.2, 20),
            deserved=amounts(0.3, 60),
            capability=amounts(0.2, 60),
            priority=rng.choice([0, 0, 1]),
        )
        queues.append(queue)
    return planted(queues, amounts(1, 120), rng.choice(list(Entitlement)))


def filled(amount, floors, ceilings, weights):
    """What is spent is linear in the level, between the levels at which one meets a bound."""

    def given(level):
        return {b: max(floors[b], min(ceilings[b], weights[b] * level)) for b in floors}

    corners = {Fraction(n[b], w) for n in (floors, ceilings) for b, w in weights.items() if w}
    level = 0
    for corner in sorted(corners):
        before, after = sum(given(level).values()), sum(given(corner).values())
        if after > amount:
            level += (corner - level) * Fraction(amount - before, after - before)
            break
        level = corner
    return {branch: int(n) for branch, n in given(level).items()}


def wanted(tree, branch, resource):
    asked = sum(leaf.wanted.get(resource, 0) for leaf in tree.leaves if leaf.branch is branch)
    asked += sum(wanted(tree, child, resource) for child in branch.below)
    return max(
        min(asked, branch.capability.get(resource, asked)), branch.guarantee.get(resource, 0)
    )


def check_below(tree, branch, resource, amount):
    wants = {child: wanted(tree, child, resource) for child in branch.below}
    guarantees = {child: child.guarantee.get(resource, 0) for child in wants}
    promises = {child: child.promised.get(resource, 0) for child in wants}
    unlisted = {c: c.parts * (tree.by_weight and not c.lists(resource)) for c in wants}
    shares = filled(amount, dict.fromkeys(wants, 0), guarantees, guarantees)
    shares = filled(amount, shares, {c: min(promises[c], wants[c]) for c in wants}, promises)
    shares = filled(amount, shares, wants, unlisted)
    for child, allotment in filled(amount, shares, wants, {c: c.parts for c in wants}).items():
        found = child.wanted[resource], child.share[resource], child.allotment[resource]
        assert found == (wants[child], shares[child], allotment)
        assert set(map(type, found)) == {int}
        check_below(tree, child, resource, allotment)


@pytest.mark.parametrize("unit", [1, 2**40 + 1, 2**53 + 1, MAX_AMOUNT // 60])
def test_shares_are_exact_at_any_size(unit):
    for seed in range(12):
        rng = random.Random(seed)
        tree = random_tree(rng, unit)
        for _ in range(3):
            for leaf in rng.choices(tree.leaves, k=8):
                tree.demand(leaf, {rng.choice(RESOURCES): rng.randrange(50 * unit)}, 1)
            tree.refresh()
            for resource, supply in tree.total.items():
                check_below(tree, tree.root, resource, supply)


def test_absurd_demand_overflows_nothing_and_slows_nothing_once_it_is_gone():
    tree = planted([SharedQueue(name) for name in "abc"], {GPU: 30})
    for sign, share, dtype in ((1, 10, object), (-1, 0, "int64")):
        for leaf in tree.leaves:
            tree.demand(leaf, {GPU: 3 * MAX_AMOUNT}, sign)
        tree.refresh()
        assert [leaf.branch.share[GPU] for leaf in tree.leaves] == [share] * 3
        assert tree.division.share.matrix.dtype == dtype


def test_a_watch_tells_only_of_shares_that_pass_what_is_expected():
    tree = planted([SharedQueue(name) for name in "abc"], {GPU: 30})
    (a, b, c), pool = tree.leaves, (SHARED_FLAVOR, GPU)
    for leaf in (a, b):
        tree.demand(leaf, {GPU: 30}, 1)
    watch = ShareWatch(tree)
    assert watch.take() == [a, b, c]
    watch.expect(a, {pool: 14})
    watch.expect(b, {pool: 11})
    taken = []
    for _ in range(5):
        tree.demand(c, {GPU: 2}, 1)
        taken.append(watch.take())
    assert taken == [[], [a], [], [], [b]]
    b.charge({pool: 2})
    assert watch.take() == [b]
    a.charge({pool: 1})
    b.charge({pool: 1})
    b.charge({pool: 1}, -1)
    assert watch.take() == [a]


def first_below(tree, branch, bids):
    """The rank and the leaf that a branch sends up."""
    entrants = [((False, 0, 0, bids[leaf][1]), leaf) for leaf in bids if leaf.branch is branch]
    entrants += filter(None, (first_below(tree, child, bids) for child in branch.below))
    if not entrants:
        return None
    (_, inherited, _, order), leaf = min(entrants)
    priority = (branch.spec and -branch.spec.priority) or inherited
    fullness = max((branch.used[pool] / scale for pool, scale in branch.scales()), default=0)
    return (not tree.is_within([branch], bids[leaf][0]), priority, fullness, order), leaf


def test_standings_follow_every_change():
    seen = set()
    for seed in range(15):
        rng = random.Random(seed)
        tree = random_tree(rng, 1)
        bids = {
            leaf: ({(SHARED_FLAVOR, r): rng.randint(1, 6) for r in RESOURCES}, (0, n, 0, ""))
            for n, leaf in enumerate(tree.leaves)
        }
        for _ in range(25):
            leaf, resource = rng.choice(tree.leaves), rng.choice(RESOURCES)
            tree.demand(leaf, {resource: rng.randrange(30)}, 1)
            tree.total = tree.total | {resource: rng.randrange(120)}
            if rng.random() < 0.5:
                pool = SHARED_FLAVOR, resource
                leaf.charge({pool: rng.randrange(12) - leaf.used[pool]})
            borrowers = set(tree.standings.borrowers())
            assert borrowers == {leaf for leaf in tree.leaves if leaf.borrows(leaf.used)}
            assert next(queues_in_order(tree, bids)) is first_below(tree, tree.root, bids)[1]
            seen.add(bool(borrowers))
    assert seen == {True, False}
