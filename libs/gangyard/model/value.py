import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """An immutable record. The dicts inside one are never changed either.

    Values hold no cycles, so the garbage collector need not walk 100,000 waiting workloads.
    """
