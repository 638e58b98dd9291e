"""Sets of hosts as Python integers, one bit for each host."""

from collections.abc import Hashable, Iterator, Sequence


class Quantities:
    """Numbers about hosts, as one set for each binary digit: comparing a fleet takes microseconds."""

    def __init__(self) -> None:
        self._digits: dict[Hashable, list[int]] = {}

    def copy(self) -> "Quantities":
        other = Quantities()
        other._digits = {key: digits.copy() for key, digits in self._digits.items()}
        return other

    def change(self, key: Hashable, position: int, old: int, new: int) -> None:
        digits = self._digits.setdefault(key, [])
        digits += [0] * (new.bit_length() - len(digits))
        bit, flips = 1 << position, old ^ new
        for digit in range(flips.bit_length()):
            if flips >> digit & 1:
                digits[digit] ^= bit
        while digits and not digits[-1]:
            digits.pop()
        if not digits:
            del self._digits[key]

    def digits(self, key: Hashable) -> Sequence[int]:
        """The most significant first."""
        return self._digits.get(key, [])[::-1]

    def at_least(self, key: Hashable, amount: int) -> int:
        """The hosts with `amount` or more, which must be positive."""
        digits = self._digits.get(key, [])
        if amount.bit_length() > len(digits):
            return 0
        enough = -1
        for digit, hosts in enumerate(digits):
            enough = enough & hosts if amount >> digit & 1 else enough | hosts
        return enough

    def total(self, key: Hashable, hosts: int) -> int:
        return sum((own & hosts).bit_count() << digit for digit, own in enumerate(self._digits.get(key, [])))


class Facts:
    """The hosts of which each (family, value) is true.

    Sets are stored shifted down to their lowest member, so that a serial number costs one bit, not one
    for each host of the fleet.
    """

    def __init__(self) -> None:
        self._families: dict[Hashable, dict[Hashable, tuple[int, int]]] = {}
        self._own: set[Hashable] = set()  # the other families are shared with copies, until they change

    def copy(self) -> "Facts":
        other = Facts()
        other._families = self._families.copy()
        self._own = set()
        return other

    def flip(self, family: Hashable, value: Hashable, position: int) -> None:
        if family not in self._own:
            self._families[family] = self._families.get(family, {}).copy()
            self._own.add(family)
        values = self._families.setdefault(family, {})
        shift, bits = values.get(value, (position, 0))
        if position > shift:
            values[value] = shift, bits ^ 1 << position - shift
        elif hosts := bits << shift - position ^ 1:
            low = (hosts & -hosts).bit_length() - 1
            values[value] = position + low, hosts >> low
        else:
            del values[value]
            if not values:
                del self._families[family]

    def hosts(self, family: Hashable, value: Hashable) -> int:
        shift, bits = self._families.get(family, {}).get(value, (0, 0))
        return bits << shift

    def values(self, family: Hashable) -> Iterator[Hashable]:
        return iter(self._families.get(family, {}))
