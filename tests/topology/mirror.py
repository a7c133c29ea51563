"""What a follower of the feed holds. It refuses an update that breaks the feed's rules."""


class TopologyMirror:
    def __init__(self):
        self.position = None
        self.nodes, self.trees, self.supernodes = {}, {}, {}

    def apply(self, update):
        if update.snapshot:
            self.nodes, self.trees, self.supernodes = {}, {}, {}
        else:
            assert (update.epoch, update.revision - 1) == self.position
        self.position = (update.epoch, update.revision)
        _change(self.nodes, {n.name: n for n in update.nodes}, update.removed_nodes)
        _change(self.trees, {t.name: t for t in update.trees}, update.removed_trees)
        supernodes = {(s.tree, s.name): s for s in update.supernodes}
        _change(self.supernodes, supernodes, update.removed_supernodes)
        return self

    @property
    def state(self):
        return self.nodes, self.trees, self.supernodes


def _change(held, put, removed):
    assert not put.keys() & set(removed)
    for key in removed:
        del held[key]
    for key, item in put.items():
        assert held.get(key) != item, f"{key} was sent without a change"
        held[key] = item
