"""Keeps the MACs and GUIDs that are held in order, so that a free one is found without passing them all."""

from bisect import bisect_left
from collections.abc import Iterator

from sortedcontainers import SortedDict

from slotwise.model.networks import ADDRESS_BYTES, AddressKind
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.consumers import Consumer

_KINDS_BY_BYTES = {size: kind for kind, size in ADDRESS_BYTES.items()}


class HeldAddresses:
    """The uuids of the claims and cleanups that hold each address, by its kind and its number.

    An address has two holders while a claim that was placed again has it, and its former VF is not yet clean.
    """

    def __init__(self) -> None:
        self._holders: dict[AddressKind, SortedDict[int, tuple[str, ...]]] = {
            kind: SortedDict() for kind in ADDRESS_BYTES
        }

    def copy(self) -> "HeldAddresses":
        duplicate = HeldAddresses()
        duplicate._holders = {kind: holders.copy() for kind, holders in self._holders.items()}
        return duplicate

    def add(self, holder: Consumer | Cleanup) -> None:
        for kind, number in addresses_of(holder):
            self._holders[kind][number] = (*self.holders(kind, number), holder.uuid)

    def remove(self, holder: Consumer | Cleanup) -> None:
        for kind, number in addresses_of(holder):
            if others := tuple(uuid for uuid in self._holders[kind].pop(number, ()) if uuid != holder.uuid):
                self._holders[kind][number] = others

    def holders(self, kind: AddressKind, number: int) -> tuple[str, ...]:
        return self._holders[kind].get(number, ())

    def free_in(self, kind: AddressKind, numbers: range) -> Iterator[int]:
        """Yield the free numbers of a range, in order. A run of held ones is skipped by bisection."""
        start = numbers.start
        while start < numbers.stop:
            start += self._run_length(kind, start)
            next_held = next(self._holders[kind].irange(start, numbers.stop), numbers.stop)
            yield from range(start, next_held)
            start = next_held

    def _run_length(self, kind: AddressKind, start: int) -> int:
        """Return how many numbers in a row are held, from `start` on."""
        holders = self._holders[kind]
        held_numbers, first = holders.keys(), holders.bisect_left(start)
        return bisect_left(
            range(len(holders) - first),
            True,
            key=lambda offset: held_numbers[first + offset] != start + offset,
        )


def addresses_of(holder: Consumer | Cleanup) -> Iterator[tuple[AddressKind, int]]:
    """Yield the kind and the number of each address that a claim or a cleanup holds."""
    if isinstance(holder, Cleanup):
        texts = [holder.network.mac or holder.network.guid] if holder.network else []
    else:
        texts = [text for replica in holder.addresses.values() for need in replica.values() for text in need]
    for text in filter(None, texts):
        octets = bytes.fromhex(text.replace(":", ""))
        yield _KINDS_BY_BYTES[len(octets)], int.from_bytes(octets)
