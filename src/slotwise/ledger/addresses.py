"""Gives each VF of a claim a MAC or a GUID that nothing else in the ledger has.

A replica has its addresses from the moment that it is asked for, even while its claim waits in the queue. So
a claim that is admitted never waits for an address. A released VF keeps its address until it is cleaned.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from slotwise.ledger.allowances import allowance_of
from slotwise.model.errors import AddressTaken, BadInput, Refused
from slotwise.model.networks import (
    AUTO,
    MAX_ADDRESSES_IN_A_CLAIM,
    Allowance,
    Network,
    count_addresses,
    format_address,
    parse_address_range,
)
from slotwise.model.records.consumers import Consumer, ReplicaAddresses
from slotwise.model.requests import Need, Request
from slotwise.state.fleet import Fleet


class AddressPicker:
    """Picks the addresses for one change of a project's claims, and never the same one twice.

    The addresses of the claims in `freed` count as free.
    """

    def __init__(self, fleet: Fleet, project: str, freed: Iterable[Consumer] = ()) -> None:
        self._fleet, self._project, self._freed_uuids = fleet, project, {claim.uuid for claim in freed}
        self._allowance = allowance_of(fleet, project) or Allowance()
        self._picked: dict[str, str] = {}  # This has the need's name for each address that was picked.
        # Claims with the same choices go on from one another, so that a batch passes each address once.
        self._untried: dict[tuple[str, ...], Iterator[str]] = {}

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
        needs = _addressed_needs(request)
        _require_within_limit(needs.values(), max(replicas, request.replicas))
        picked: list[ReplicaAddresses] = [{} for _ in range(replicas)]
        # A need that names its addresses goes first, so that one which takes any leaves those alone.
        for name, need in sorted(needs.items(), key=lambda item: self._count_choices(item[1])):
            size = need.largest_count
            addresses = self._take(name, need.network or Network(), replicas * size)
            for position, replica in enumerate(picked):
                replica[name] = tuple(addresses[position * size : (position + 1) * size])
        return picked

    def count_replicas(self, request: Request, most: int) -> int:
        """Return how many replicas of a request, up to `most`, there are addresses for."""

        def is_short(replicas: int) -> bool:
            try:
                self.pick(replace(request, replicas=replicas), replicas)
            except (AddressTaken, BadInput):
                return True
            finally:
                self._picked.clear()
                self._untried.clear()
            return False

        if not (has_addresses(request) and most and is_short(most)):
            return most
        return bisect_left(range(1, most), True, key=is_short)

    @cached_property
    def _holders(self) -> dict[str, str]:
        return dict(_describe_holders(self._fleet, self._project, self._freed_uuids))

    def _take(self, need_name: str, network: Network, count: int) -> list[str]:
        taken = []
        for address in self._untried.setdefault(self._choices(network), self._list_choices(network)):
            if address not in self._holders and address not in self._picked:
                self._picked[address] = need_name
                taken.append(address)
                if len(taken) == count:
                    return taken
        raise self._shortage_error(need_name, network, count, taken)

    def _choices(self, network: Network) -> tuple[str, ...]:
        is_auto = network.addresses == (AUTO,)
        return self._allowance.addresses(network.address_kind) if is_auto else network.addresses

    def _count_choices(self, need: Need) -> int:
        return count_addresses(self._choices(need.network or Network()))

    def _list_choices(self, network: Network) -> Iterator[str]:
        for text in self._choices(network):
            yield from (format_address(number, network.address_kind) for number in parse_address_range(text))

    def _describe_holder(self, address: str) -> str:
        return self._holders.get(address) or f"is also wanted by need {self._picked[address]!r}"

    def _shortage_error(self, need_name: str, network: Network, count: int, free: list[str]) -> AddressTaken:
        kind, own = network.address_kind.upper(), set(free)
        if not self._choices(network):
            return AddressTaken(
                f"Need {need_name!r} asks for any {kind} of project {self._project!r}, which has none. "
                "Name one, or give the project some with `slotwise quotas allow`."
            )
        held = (address for address in self._list_choices(network) if address not in own)
        address = next(held, None)
        example = f": {address} {self._describe_holder(address)}" if address else ""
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


def _describe_holders(fleet: Fleet, project: str, ignored: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each address that is in use, with words on who has it. Other projects' claims are not named."""
    for cleanup in fleet.cleanups.values():
        if cleanup.network and (address := cleanup.network.mac or cleanup.network.guid):
            state = "in quarantine" if cleanup.state == "quarantined" else "still being cleaned"
            yield address, f"is on a VF that is {state}"
    for claim in fleet.consumers.values():
        if claim.networking.addresses and claim.uuid not in ignored:
            holder = f"claim {claim.name!r}" if claim.project == project else "another project"
            for replica in claim.addresses.values():
                for addresses in replica.values():
                    yield from ((address, f"belongs to {holder}") for address in addresses)
