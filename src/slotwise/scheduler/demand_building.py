"""Turns requests, as callers write them, into the demands that the searches take."""

from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.requests import Request, Rule, variants_of
from slotwise.model.segments import segment_at
from slotwise.scheduler.demands import UNBOUNDED, Demand, hosts_allowed_beside
from slotwise.scheduler.rails import RailsByNeed, on_rails
from slotwise.state.index.host_index import HostIndex


class GangRequest(NamedTuple):
    """A request whose replicas are to be placed, with what its claim asks of their hosts."""

    request: Request
    gang_id: int = 0
    """Requests with the same id belong to one claim, so its rules on hosts bind them all together."""
    existing_hosts: tuple[str, ...] = ()
    """The host of each replica that the claim has already. Its rules on hosts bind those too."""
    avoided_hosts: tuple[str, ...] = ()
    claim_name: str | None = None
    """It serves only to name the claim in a refusal."""
    positions: tuple[int, ...] = ()
    """Where in the claim each existing replica is, and then the first new one, unless they simply follow."""
    rails: RailsByNeed = {}
    """The rails that the existing replicas are on."""
    project: str | None = None
    """Without one, it gets no dedicated host."""

    @property
    def first_position(self) -> int:
        return self.positions[-1] if self.positions else len(self.existing_hosts)

    def hosts_bound_by(self, rule: Rule) -> list[str]:
        """Return the hosts of the existing replicas that a rule on hosts binds to the first new one."""
        segment, positions = segment_at(rule, self.first_position), self.positions or count()
        return [
            host
            for host, position in zip(self.existing_hosts, positions, strict=False)
            if segment_at(rule, position) == segment
        ]

    def with_replicas(self, replicas: int) -> "GangRequest":
        return self._replace(request=replace(self.request, replicas=replicas))


class Preference(NamedTuple):
    """A preferred rule of one gang, by its position in `all_rules`."""

    gang_id: int
    position: int


def separate_gangs(requests: Sequence[Request], project: str) -> tuple[GangRequest, ...]:
    """Return a gang for each request, so that no rule of one binds another."""
    return tuple(GangRequest(request, gang_id, project=project) for gang_id, request in enumerate(requests))


def all_rules(request: Request) -> tuple[Rule, ...]:
    """Return the rules within a replica, and then those across hosts."""
    return request.rules + request.hosts.rules


def preferences_of(gangs: Sequence[GangRequest]) -> list[Preference]:
    preferences = (
        Preference(gang.gang_id, position)
        for gang in gangs
        for position, rule in enumerate(all_rules(gang.request))
        if rule.strength == "preferred"
    )
    return list(dict.fromkeys(preferences))


def without_rules(request: Request, positions: Collection[int]) -> Request:
    """Return the request without the rules at these positions of `all_rules`."""
    if not positions:
        return request
    rules = tuple(rule for position, rule in enumerate(request.rules) if position not in positions)
    host_rules = tuple(
        rule
        for position, rule in enumerate(request.hosts.rules, len(request.rules))
        if position not in positions
    )
    return replace(request, rules=rules, hosts=replace(request.hosts, rules=host_rules))


def demands_of(
    index: HostIndex, gangs: Sequence[GangRequest], dropped: Collection[Preference]
) -> list[Demand]:
    """Return a demand for each gang, in which every rule binds but the `dropped` preferences."""
    demands = []
    for gang in gangs:
        request, hosts = gang.request, index.hosts_open_to(gang.project)
        if dropped:
            request = without_rules(
                request, [position for gang_id, position in dropped if gang_id == gang.gang_id]
            )
        if gang.avoided_hosts:
            hosts &= ~index.mask_of_names(gang.avoided_hosts)
        for rule in request.hosts.rules:
            hosts &= hosts_allowed_beside(index, rule, gang.hosts_bound_by(rule))
        variants = variants_of(request)
        if gang.rails:
            variants = tuple(on_rails(variant, gang.rails) for variant in variants)
        demands.append(
            Demand(variants, request.replicas, gang.gang_id, hosts, gang.existing_hosts, gang.first_position)
        )
    return demands


def required_demands(index: HostIndex, gangs: Sequence[GangRequest]) -> list[Demand]:
    """Return the demands without their preferred rules, which never decide whether a request fits."""
    return demands_of(index, gangs, preferences_of(gangs))


def unbounded_demand(index: HostIndex, request: Request, project: str | None = None) -> Demand:
    """Return a demand for as many replicas of a request as any fleet could hold."""
    (demand,) = required_demands(index, [GangRequest(request, project=project)])
    return demand._replace(replicas=UNBOUNDED)
