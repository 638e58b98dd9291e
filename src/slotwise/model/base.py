"""What every noun has in common."""

import msgspec


class Value(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """Immutable and acyclic, so it can be shared between threads and hidden from the collector."""
