"""GET /allocation_candidates."""

import random
from collections.abc import Iterable
from functools import partial
from typing import cast

import msgspec
import structlog

from slotwise.api.placement import schemas
from slotwise.api.placement.calls import Call, Reply
from slotwise.api.placement.parameters import check_names
from slotwise.api.placement.queries import read_query
from slotwise.api.placement.versions import Since
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.lookups import node_by_uuid
from slotwise.fleet.trees import Node, nodes_of
from slotwise.model import limits
from slotwise.model.errors import Unavailable
from slotwise.scheduler.candidates.query import Group, Query
from slotwise.scheduler.candidates.search import Candidate, Found, find_candidates
from slotwise.scheduler.decisions import QUICK, THOROUGH
from slotwise.solver.state import HostState

_FEW = 50  # candidates that are worth seeking without leaving the event loop
_BRIEF = THOROUGH // 10

_log = structlog.get_logger()


async def list_candidates(call: Call) -> Reply:
    call.check_query(schemas.candidate_query)
    query = read_query(call.query, call.version)
    for group in (Group(traits=query.root_traits), *query.groups.values()):
        check_names(call.fleet, group)
    found = Found([], [], complete=True)
    if rooted := _with_roots(call.fleet, query):
        found = await _search(call, rooted)
    if not found.complete:
        if not found.candidates:  # an empty list would say that none exists
            raise Unavailable(
                "The search ran out of budget before it found a candidate. Ask for fewer groups."
            )
        _log.warning("a search for candidates ran out of budget", found=len(found.candidates))
    requests = msgspec.json.encode([_request(candidate, call.version) for candidate in found.candidates])
    return Reply(
        200,
        b'{"allocation_requests":%b,"provider_summaries":%b}'
        % (requests, _summaries(found, query, call.version)),
    )


async def _search(call: Call, query: Query) -> Found:
    limit, shuffle = _limit(call), random.shuffle if call.settings.randomize else None
    seek = partial(find_candidates, query=query, limit=limit, shuffle=shuffle)
    if limit <= _FEW and (found := seek(call.fleet.hosts, steps=QUICK)).complete:
        return found
    if (found := await call.ledger.search(partial(seek, steps=_BRIEF), brief=True)).complete:
        return found
    return await call.ledger.search(partial(seek, steps=THOROUGH))


def _limit(call: Call) -> int:
    asked = call.query.getlist("limit")[:1]
    most = call.settings.most_candidates
    if asked and asked[0].strip().isdecimal():
        return min(
            int(asked[0].strip()[:12]) or limits.CANDIDATES, most or limits.CANDIDATES, limits.CANDIDATES
        )
    return min(most or limits.CANDIDATES_WITHOUT_A_LIMIT, limits.CANDIDATES)


def _with_roots(fleet: Fleet, query: Query) -> Query | None:
    """Each `in_tree` as its root; or None where Placement finds nothing without looking."""
    groups = {}
    for suffix, group in query.groups.items():
        node = node_by_uuid(fleet, group.tree) if group.tree else None
        if (group.tree and not node) or not (
            group.resources or group.traits.any_of or group.aggregates.any_of
        ):
            return None
        # Placement applies `in_tree` only to a group's resources.
        groups[suffix] = group._replace(tree=node.record.root if node and group.resources else None)
    return query._replace(groups=groups)


def _request(candidate: Candidate, version: int) -> dict[str, object]:
    amounts = candidate.amounts.items()
    if version < Since.ALLOCATIONS_AS_A_MAPPING:
        return {
            "allocations": [{"resource_provider": {"uuid": uuid}, "resources": own} for uuid, own in amounts]
        }
    allocations = {uuid: {"resources": own} for uuid, own in amounts}
    if version < Since.MAPPINGS:
        return {"allocations": allocations}
    return {"allocations": allocations, "mappings": candidate.mappings}


def _summaries(found: Found, query: Query, version: int) -> bytes:
    if version >= Since.NESTED_CANDIDATES:
        return b"{%b}" % b",".join(map(_tree_summary, found.hosts))
    used = {uuid for candidate in found.candidates for uuid in candidate.amounts}
    asked = {name for group in query.groups.values() for name, _ in group.resources}
    nodes = (node for host in found.hosts for node in nodes_of(host).values() if node.uuid in used)
    every_class = version >= Since.EVERY_CLASS_IN_SUMMARIES
    return msgspec.json.encode(
        {n.uuid: _summary(n, n.stock.keys() if every_class else asked, version) for n in nodes}
    )


def _tree_summary(host: HostState) -> bytes:
    """Most of a large answer, so it is encoded once for each state of a host."""
    if "summary" not in host.views:
        nodes = nodes_of(host).values()
        summaries = {node.uuid: _summary(node, node.stock, Since.NESTED_CANDIDATES) for node in nodes}
        host.views["summary"] = msgspec.json.encode(summaries)[1:-1]
    return cast("bytes", host.views["summary"])


def _summary(node: Node, classes: Iterable[str], version: int) -> dict[str, object]:
    stock = {name: node.stock[name] for name in classes if name in node.stock}
    summary: dict[str, object] = {
        "resources": {
            name: {"capacity": inventory.capacity, "used": used} for name, (inventory, used) in stock.items()
        }
    }
    if version >= Since.CANDIDATE_TRAITS:
        summary["traits"] = node.listed_traits
    if version >= Since.NESTED_CANDIDATES:
        summary |= {"parent_provider_uuid": node.parent, "root_provider_uuid": node.record.root}
    return summary
