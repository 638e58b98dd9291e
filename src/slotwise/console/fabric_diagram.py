"""Lays a domain of the fabric out as nested boxes, with a square for each host."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from slotwise.console.request_context import ROWS
from slotwise.console.search import natural_order
from slotwise.model.fabric_domains import DomainStatus
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.views.fabrics import DomainNode, domain_status
from slotwise.views.fleet_totals import HostSummary, summarise_host

T = TypeVar("T")

_MAX_BOXES = 200
_MAX_SQUARES = 1024
_MAX_SQUARES_IN_A_BOX = 128


class HostSquare(NamedTuple):
    """A host, and how many `replicas` the claim that is shown has on it."""

    name: str
    summary: HostSummary
    replicas: int


@dataclass
class DomainBox:
    """A domain, with the claim's `replicas` in it. It has its `boxes` or its `squares` if there is room."""

    domain: DomainNode
    status: DomainStatus
    replicas: int
    boxes: list["DomainBox"] = field(default_factory=list)
    squares: list[HostSquare] = field(default_factory=list)


def lay_out_domain(fleet: Fleet, domain: DomainNode, replicas_by_host: Counter[str], start: int) -> DomainBox:
    """Lay out a page of a domain's children or hosts, and below them as many whole levels as have room."""

    def replicas_in(node: DomainNode) -> int:
        return sum(replicas_by_host[host.name] for host in node.hosts) if replicas_by_host else 0

    def box_of(node: DomainNode) -> DomainBox:
        return DomainBox(node, domain_status(fleet, node), replicas_in(node))

    def square_of(host: HostState) -> HostSquare:
        return HostSquare(host.name, summarise_host(fleet, host), replicas_by_host[host.name])

    outer = box_of(domain)
    if domain.is_narrowest:
        hosts = _page_of(_by_name(domain.hosts), lambda host: replicas_by_host[host.name], start)
        outer.squares = list(map(square_of, hosts))
        return outer
    outer.boxes = list(map(box_of, _page_of(domain.children, replicas_in, start)))
    drawn, innermost = list(outer.boxes), outer.boxes
    while 0 < sum(len(box.domain.children) for box in innermost) <= _MAX_BOXES - len(drawn):
        for box in innermost:
            box.boxes = list(map(box_of, box.domain.children))
        innermost = [inner for box in innermost for inner in box.boxes]
        drawn += innermost
    small = [box for box in drawn if box.domain.is_narrowest and box.status.hosts <= _MAX_SQUARES_IN_A_BOX]
    if sum(box.status.hosts for box in small) <= _MAX_SQUARES:
        for box in small:
            box.squares = list(map(square_of, _by_name(box.domain.hosts)))
    return outer


def _by_name(hosts: Sequence[HostState]) -> list[HostState]:
    return sorted(hosts, key=lambda host: natural_order(host.name))


def _page_of(items: Sequence[T], replicas_in: Callable[[T], int], start: int) -> list[T]:
    """Return a page of items, in their own order. Those that have replicas are on the first pages."""
    indexes = sorted(range(len(items)), key=lambda index: not replicas_in(items[index]))
    return [items[index] for index in sorted(indexes[start : start + ROWS])]
