"""The two kinds of bitmap in the index. A set of hosts is a Python integer, with one bit for each host."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import zip_longest
from math import frexp, ldexp
from operator import or_

from slotwise.model.yield_points import with_yield_points
from slotwise.state.bitsets import lowest, members
from slotwise.state.index.index_keys import Fact
from slotwise.state.index.snapshots import PackedFacts, PackedQuantities

_Digits = list[int]  # For each binary digit, from the lowest, the hosts whose number has it set.
_RATE_DIGITS = 4


class QuantityBitmaps:
    """Numbers about hosts, stored as one set for each binary digit. Comparing a fleet takes microseconds."""

    def __init__(self) -> None:
        self._digits: dict[Hashable, _Digits] = {}  # Copies share the lists, so none is ever altered.

    def copy(self) -> "QuantityBitmaps":
        duplicate = QuantityBitmaps()
        duplicate._digits = self._digits.copy()
        return duplicate

    def pack(self) -> PackedQuantities:
        return {key: list(map(_to_bytes, digits)) for key, digits in self._digits.items()}

    @classmethod
    def unpack(cls, packed: PackedQuantities, hosts: int) -> "QuantityBitmaps":
        """Read what `pack` gave, and keep only what it says of some hosts."""
        bitmaps = cls()
        for key, digits in packed.items():
            for digit, with_digit in enumerate(digits):
                bitmaps.flip([(key, 1 << digit)], int.from_bytes(with_digit) & hosts)
        return bitmaps

    def flip(self, flipped_digits: Iterable[tuple[Hashable, int]], hosts: int) -> None:
        """Change quantities of some hosts. Each key comes with its old amount xor its new one."""
        digits_by_key = self._digits
        for key, mask in flipped_digits:
            digits = digits_by_key[key] = [*digits_by_key.get(key, ())]
            if mask >> len(digits):
                digits += [0] * (mask.bit_length() - len(digits))
            for digit in _set_digits(mask):
                digits[digit] ^= hosts
            while digits and not digits[-1]:
                digits.pop()
            if not digits:
                del digits_by_key[key]

    def digits(self, key: Hashable) -> list[int]:
        """Return the set of hosts for each binary digit of a quantity, the most significant first."""
        return self._digits.get(key, [])[::-1]

    def at_least(self, key: Hashable, amount: int) -> int:
        """Return the hosts that have `amount` or more. The amount must be positive."""
        digits = self._digits.get(key, [])
        length = amount.bit_length()
        if length > len(digits):
            return 0
        lowest_digit = (amount & -amount).bit_length() - 1  # No digit below it can matter.
        enough = digits[lowest_digit]  # The hosts that have enough in the digits so far.
        for digit in range(lowest_digit + 1, length):
            enough = enough & digits[digit] if amount >> digit & 1 else enough | digits[digit]
        return reduce(or_, digits[length:], enough)  # Any higher digit is enough by itself.

    def below(self, key: Hashable, base: float, rate: float, scaled_key: Hashable, hosts: int) -> int:
        """Return those of `hosts` whose quantity is less than about `base` plus `rate` times another one.

        The rate is rounded to a few binary digits, and the bound is worked out by long multiplication.
        """
        unit_exponent = frexp(rate)[1] - _RATE_DIGITS  # The bound is in units of this power of two.
        multiplier = round(ldexp(rate, -unit_exponent))
        scaled = self._digits.get(scaled_key, [])
        bound: _Digits = []
        for place in range(multiplier.bit_length()):
            if multiplier >> place & 1:
                bound += [0] * (place - len(bound))
                bound[place:] = _add(bound[place:], scaled) if bound[place:] else scaled
        if offset := round(ldexp(base, -unit_exponent)):
            bound = _add(bound, [hosts if offset >> digit & 1 else 0 for digit in range(offset.bit_length())])
        quantity = ([0] * -unit_exponent + self._digits.get(key, []))[max(unit_exponent, 0) :]
        less = 0
        for quantity_digit, bound_digit in zip_longest(quantity, bound, fillvalue=0):
            # Where the two differ, this digit overrules the lower ones.
            less ^= (quantity_digit ^ bound_digit) & (less ^ bound_digit)
        return less & hosts

    def total(self, key: Hashable, hosts: int) -> int:
        """Return the sum of a quantity over some hosts."""
        digits = self._digits.get(key, [])
        return sum((with_digit & hosts).bit_count() << digit for digit, with_digit in enumerate(digits))


@lru_cache(4096)
def _set_digits(number: int) -> tuple[int, ...]:
    return tuple(members(number))


def _to_bytes(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8)


@lru_cache(8)  # A refusal asks to place, to count, and to place what does fit.
def _totals(shifted_sets: tuple[tuple[int, int], ...], digits: tuple[int, ...]) -> list[int]:
    """Sum a quantity over each of some sets. Its digits come with the most significant first."""
    totals = [0] * len(shifted_sets)
    for digit in digits:
        totals = [
            2 * total + (digit >> shift & bits).bit_count()
            for total, (shift, bits) in zip(totals, shifted_sets, strict=True)
        ]
    return totals


def _add(left: _Digits, right: _Digits) -> _Digits:
    """Add two quantities by long addition, for every host at once."""
    digits, carry = [], 0
    for left_digit, right_digit in zip_longest(left, right, fillvalue=0):
        differing = left_digit ^ right_digit
        digits.append(differing ^ carry)
        carry = left_digit & right_digit | differing & carry
    return [*digits, carry] if carry else digits


class FactBitmaps:
    """The set of hosts of which each fact is true. A fact is a family, such as traits, and a value in it.

    Each set is stored shifted down to its lowest member, so that a serial number costs one bit, and not one
    for each host of the fleet.
    """

    def __init__(self) -> None:
        self._families: dict[Hashable, dict[Hashable, tuple[int, int]]] = {}  # Each is a shift and the bits.
        self._unshared_families: set[Hashable] = set()  # The others are shared with copies until they change.

    def copy(self) -> "FactBitmaps":
        duplicate = FactBitmaps()
        duplicate._families = self._families.copy()
        self._unshared_families = set()
        return duplicate

    def pack(self) -> PackedFacts:
        return {
            family: {
                value: (shift, _to_bytes(bits)) for value, (shift, bits) in with_yield_points(sets.items())
            }
            for family, sets in self._families.items()
        }

    @classmethod
    def unpack(cls, packed: PackedFacts, hosts: int) -> "FactBitmaps":
        """Read what `pack` gave, and keep only what it says of some hosts."""
        bitmaps = cls()
        for family, sets in packed.items():
            kept = {
                value: (shift, kept_bits)
                for value, (shift, bits) in sets.items()
                if (kept_bits := int.from_bytes(bits) & hosts >> shift)
            }
            if kept:
                bitmaps._families[family] = kept
        return bitmaps

    def flip(self, facts: Iterable[Fact], hosts: int) -> None:
        """Make each fact true of those of some hosts of which it was false, and false of the others."""
        for family, value in facts:
            if family not in self._unshared_families:
                self._families[family] = self._families.get(family, {}).copy()
                self._unshared_families.add(family)
            sets_by_value = self._families[family]
            shift, bits = sets_by_value.get(value, (0, 0))
            if flipped := bits << shift ^ hosts:
                shift = lowest(flipped)
                sets_by_value[value] = shift, flipped >> shift
            else:
                del sets_by_value[value]
                if not sets_by_value:
                    del self._families[family]
                    self._unshared_families.remove(family)

    def hosts(self, family: Hashable, value: Hashable) -> int:
        """Return the hosts of which a fact is true."""
        shift, bits = self._families.get(family, {}).get(value, (0, 0))
        return bits << shift

    def union(self, family: Hashable) -> int:
        """Return the hosts of which any fact of a family is true."""
        hosts = 0
        for shift, bits in self._families.get(family, {}).values():
            hosts |= bits << shift
        return hosts

    def value_count(self, family: Hashable) -> int:
        return len(self._families.get(family, ()))

    def totals(self, family: Hashable, digits: Iterable[int]) -> Sequence[int]:
        """Sum a quantity that has these digits over the hosts of each of a family's `values` in turn."""
        return _totals(tuple(self._families.get(family, {}).values()), tuple(digits))

    def values(self, family: Hashable) -> Iterator[Hashable]:
        """Return the values in a family that are true of some host."""
        return iter(self._families.get(family, {}))
