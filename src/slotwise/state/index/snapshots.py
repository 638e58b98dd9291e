"""The index in a form that can be stored, so that a restart need not build every host to index it.

A snapshot is never trusted as a whole. It has a digest of each host, and counts only for the hosts whose
records still give that digest. So one of any age is safe, even if it comes from before a restore.
"""

from typing import Any

from slotwise.model.base import Value

PackedQuantities = dict[Any, list[bytes]]
PackedFacts = dict[Any, dict[Any, tuple[int, bytes]]]


class IndexSnapshot(Value, frozen=True):
    hosts: list[tuple[str, bytes]] = []
    """The name and the digest of the host at each position."""
    quantities: PackedQuantities = {}
    facts: PackedFacts = {}


NO_SNAPSHOT = IndexSnapshot()
