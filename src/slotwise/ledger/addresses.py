"""Gives each VF of a claim a MAC or a GUID that nothing else in the ledger has.

A replica has its addresses from the moment that it is asked for, even while its claim waits in the queue. So
a claim that is admitted never waits for an address. A released VF keeps its address until it is cleaned.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from slotwise.ledger.allowances import allowance_of
from slotwise.model.errors import AddressTaken, BadInput, Refused
from slotwise.model.networks import (
    AUTO,
    MAX_ADDRESSES_IN_A_CLAIM,
    AddressKind,
    Allowance,
    Network,
    count_addresses,
    format_address,
    parse_address_range,
)
from slotwise.model.records.consumers import Consumer, ReplicaAddresses
from slotwise.model.requests import Need, Request
from slotwise.state.fleet import Fleet
from slotwise.state.held_addresses import addresses_of


class AddressPicker:
    """Picks the addresses for one change of a project's claims, and never the same one twice.

    The addresses of the claims in `freed` count as free.
    """

    def __init__(self, fleet: Fleet, project: str, freed: Iterable[Consumer] = ()) -> None:
        self._fleet, self._project = fleet, project
        self._allowance = allowance_of(fleet, project) or Allowance()
        self._freed = sorted(
            (kind, number)
            for claim in freed
            for kind, number in addresses_of(claim)
            if fleet.addresses.holders(kind, number) == (claim.uuid,)
        )
        self._picked: dict[tuple[AddressKind, int], str] = {}  # This has the name of the need that got each.
        # Claims with the same choices go on from one another, so that a batch passes each address once.
        self._untried: dict[tuple[str, ...], Iterator[int]] = {}

    def give(self, claim: Consumer, request: Request, replica_ids: Sequence[int]) -> Consumer:
        """Return the claim with addresses for just these replicas. Those that have some keep them."""
        if not has_addresses(request):
            return claim
        held = claim.addresses
        new_ids = [replica_id for replica_id in replica_ids if replica_id not in held]
        held |= zip(new_ids, self.pick(request, len(new_ids)) if new_ids else (), strict=True)
        return claim.with_networking(addresses={replica_id: held[replica_id] for replica_id in replica_ids})

    def pick(self, request: Request, replicas: int) -> list[ReplicaAddresses]:
        """Return the addresses of so many more replicas of a request, or raise `AddressTaken`."""
        _require_within_limit(_addressed_needs(request).values(), max(replicas, request.replicas))
        picked: list[ReplicaAddresses] = [{} for _ in range(replicas)]
        for name, kind, numbers in self._take_for_needs(request, replicas):
            addresses, size = (
                [format_address(number, kind) for number in numbers],
                request.needs[name].largest_count,
            )
            for position, replica in enumerate(picked):
                replica[name] = tuple(addresses[position * size : (position + 1) * size])
        return picked

    def count_replicas(self, request: Request, most: int) -> int:
        """Return how many replicas of a request, up to `most`, there are addresses for."""

        def is_short(replicas: int) -> bool:
            try:
                self._take_for_needs(request, replicas)
            except AddressTaken:
                return True
            finally:
                self._picked.clear()
                self._untried.clear()
            return False

        if not (needs := _addressed_needs(request).values()):
            return most
        most = min(most, MAX_ADDRESSES_IN_A_CLAIM // sum(need.largest_count for need in needs))
        for need in needs:
            free = islice(self._list_free(need.network or Network()), most * need.largest_count)
            most = len(list(free)) // need.largest_count
        # That is the answer, unless several needs compete for the same addresses.
        return bisect_left(range(1, most), True, key=is_short) if most and is_short(most) else most

    def _take_for_needs(self, request: Request, replicas: int) -> list[tuple[str, AddressKind, list[int]]]:
        """Take each need's addresses. One with few choices goes first, so that others leave those alone."""
        taken = []
        for name, need in sorted(
            _addressed_needs(request).items(), key=lambda item: self._count_choices(item[1])
        ):
            network = need.network or Network()
            taken.append(
                (name, network.address_kind, self._take(name, network, replicas * need.largest_count))
            )
        return taken

    def _take(self, need_name: str, network: Network, count: int) -> list[int]:
        kind, taken = network.address_kind, []
        for number in self._untried.setdefault(self._choices(network), self._list_free(network)):
            if (kind, number) not in self._picked:
                self._picked[kind, number] = need_name
                taken.append(number)
                if len(taken) == count:
                    return taken
        raise self._shortage_error(need_name, network, count, taken)

    def _choices(self, network: Network) -> tuple[str, ...]:
        is_auto = network.addresses == (AUTO,)
        return self._allowance.addresses(network.address_kind) if is_auto else network.addresses

    def _count_choices(self, need: Need) -> int:
        return count_addresses(self._choices(need.network or Network()))

    def _list_free(self, network: Network) -> Iterator[int]:
        """Yield, in the order of its choices, the addresses that a need could have and that nothing holds."""
        kind = network.address_kind
        for numbers in map(parse_address_range, self._choices(network)):
            first, end = (bisect_left(self._freed, (kind, bound)) for bound in (numbers.start, numbers.stop))
            freed = (number for _, number in self._freed[first:end])
            yield from heapq.merge(self._fleet.addresses.free_in(kind, numbers), freed)

    def _describe_holder(self, kind: AddressKind, number: int) -> str:
        """Say who has an address. Other projects' claims are not named."""
        if need_name := self._picked.get((kind, number)):
            return f"is also wanted by need {need_name!r}"
        uuids = self._fleet.addresses.holders(kind, number)
        if claim := next(filter(None, map(self._fleet.consumers.get, uuids)), None):
            return (
                f"belongs to claim {claim.name!r}"
                if claim.project == self._project
                else "belongs to another project"
            )
        is_quarantined = self._fleet.cleanups[uuids[0]].state == "quarantined"
        return f"is on a VF that is {'in quarantine' if is_quarantined else 'still being cleaned'}"

    def _shortage_error(self, need_name: str, network: Network, count: int, free: list[int]) -> AddressTaken:
        kind, own = network.address_kind.upper(), set(free)
        if not self._choices(network):
            return AddressTaken(
                f"Need {need_name!r} asks for any {kind} of project {self._project!r}, which has none. "
                "Name one, or give the project some with `slotwise quotas allow`."
            )
        choices = chain.from_iterable(map(parse_address_range, self._choices(network)))
        example = ""
        if (number := next((number for number in choices if number not in own), None)) is not None:
            address_kind = network.address_kind
            example = (
                f": {format_address(number, address_kind)} {self._describe_holder(address_kind, number)}"
            )
        remedy = "Allow the project more" if network.addresses == (AUTO,) else "Give the need more"
        return AddressTaken(
            f"Need {need_name!r} takes a {kind} of its own for each new VF, {count} in all, and has "
            f"{len(free)} free{example}. {remedy}, or free some."
        )


def has_addresses(request: Request) -> bool:
    return any(need.network and need.network.addresses for need in request.needs.values())


def why_too_few_addresses(
    fleet: Fleet, project: str, requests: Iterable[Request], without: Iterable[Consumer] = ()
) -> Refused | None:
    """Return the refusal that new claims would meet for want of addresses, were those in `without` gone."""
    picker = AddressPicker(fleet, project, without)
    try:
        for request in filter(has_addresses, requests):
            picker.pick(request, request.replicas)
    except AddressTaken as refusal:
        return refusal
    return None


def with_addresses_for_move(fleet: Fleet, claim: Consumer, moving_claim: Consumer) -> Consumer:
    """Give a move's destinations addresses of their own, since they are prepared while the sources run."""
    if claim.request is None:
        return moving_claim
    addressed = AddressPicker(fleet, claim.project).give(claim, claim.request, moving_claim.share_ids)
    return replace(moving_claim, networking=addressed.networking)


def why_no_spare_address(claim: Consumer) -> Refused | None:
    """Return the refusal that any move meets if a claim uses all the addresses that a need names."""
    for name, need in _addressed_needs(claim.request or Request()).items():
        addresses = need.network.addresses if need.network else ()
        if (
            addresses != (AUTO,)
            and count_addresses(addresses) < (len(claim.replicas) + 1) * need.largest_count
        ):
            return AddressTaken(
                f"Need {name!r} of claim {claim.name!r} names no address to spare for a destination, and no "
                "two VFs may have the same. Release the claim, and claim again."
            )
    return None


def _addressed_needs(request: Request) -> dict[str, Need]:
    return {name: need for name, need in request.needs.items() if need.network and need.network.addresses}


def _require_within_limit(needs: Iterable[Need], replicas: int) -> None:
    if replicas * sum(need.largest_count for need in needs) > MAX_ADDRESSES_IN_A_CLAIM:
        raise BadInput(f"A claim may have up to {MAX_ADDRESSES_IN_A_CLAIM:,} MACs and GUIDs. Split it.")
