"""Builds the hosts as they would be if all were in service, if every claim ended, or both."""

from msgspec.structs import replace

from slotwise.model.records.providers import HealthDetails, Provider
from slotwise.model.standard_names import COMPUTE_DISABLED
from slotwise.state.device import Holding
from slotwise.state.host import HostState, build_host_state
from slotwise.state.index.host_index import HostIndex


class WhatIfs:
    """A cache of hypothetical indexes. Each is made from the last, by redoing the hosts that have changed.

    An index is never altered once it has been returned, so threads may share this.
    """

    def __init__(self) -> None:
        # For each hypothesis, this has the real index that was last asked about, and the answer.
        self._last: dict[tuple[bool, bool], tuple[HostIndex, HostIndex]] = {}

    def suppose(self, hosts: HostIndex, *, repaired: bool, emptied: bool) -> HostIndex:
        """Return the hosts with nothing kept or booked. `hosts` must not change afterwards.

        If they are `repaired`, nothing is out of service or unclean. If they are `emptied`, nothing is used.
        """
        last_hosts, last_answer = self._last.get((repaired, emptied), (HostIndex(), hosts))
        if last_hosts is hosts:
            return last_answer
        answer = last_answer.copy()
        # These sway placements, which must be the same on every server.
        answer.workload, answer.levels = hosts.workload.copy(), hosts.levels
        for host in last_hosts.walk(last_hosts.all_hosts):
            if hosts.get(host.name) is None:
                answer.remove(host.name)
        for host in hosts.walk(hosts.all_hosts):
            last_host = last_hosts.get(host.name)
            # Once a host is both emptied and repaired, its holdings do not matter.
            if last_host is host or (
                last_host and emptied and repaired and last_host.providers is host.providers
            ):
                continue
            hypothetical = _hypothetical_host(host.unbooked or host, repaired, emptied)
            if hypothetical is not answer.get(host.name):
                answer.put(hypothetical)
        self._last[repaired, emptied] = hosts, answer
        return answer


def _hypothetical_host(host: HostState, repaired: bool, emptied: bool) -> HostState:
    def is_dropped(holding: Holding) -> bool:
        return repaired if holding.given_up else emptied

    providers = [_hypothetical_provider(provider, repaired, emptied) for provider in host.providers.values()]
    if providers != list(host.providers.values()):
        return build_host_state(providers, [holding for holding in host.holdings if not is_dropped(holding)])
    return host.with_holdings_removed([holding for holding in host.holdings if is_dropped(holding)])


def _hypothetical_provider(provider: Provider, repaired: bool, emptied: bool) -> Provider:
    offers = tuple(
        replace(offer, barred=None if repaired else offer.barred, occupied=() if emptied else offer.occupied)
        for offer in provider.offers
    )
    provider = replace(provider, offers=offers, kept_units=())
    if not repaired:
        return provider
    return replace(
        provider,
        cordon=None,
        fault=None,
        health=HealthDetails(),
        traits=_without_disabled_trait(provider.traits),
        labels=replace(provider.labels, traits=_without_disabled_trait(provider.labels.traits)),
        management=replace(
            provider.management, unconfirmed=False, agent=provider.management.agent and "alive"
        ),
        kubernetes=replace(provider.kubernetes, allocator="slotwise"),
        missing=provider.missing and provider.kind != "device",
    )


def _without_disabled_trait(traits: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(trait for trait in traits if trait != COMPUTE_DISABLED)
