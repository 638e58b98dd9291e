"""These routes give Rancher's vGPU form true numbers, in Harvester's shapes."""

from collections import Counter

import msgspec

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import PROJECT_PARAMETER, NativeRoute
from slotwise.formats.harvester import (
    VGPU_DEVICE_KIND,
    allocation_details,
    edited_cluster,
    read_machine_pool,
    resource_name,
    vgpu_device,
)
from slotwise.formats.names import read_name
from slotwise.ledger.claims import find_claim
from slotwise.model import limits
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Need, Request
from slotwise.planning.plans import capacity_problem, solve_capacity
from slotwise.server.claim_views import describe_claims
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS
from slotwise.state.fleet import Fleet
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.views.documents import claim_view

_CLUSTER_PATH = "/v1/harvester/clusters/local"


async def harvester_vgpu_devices(context: NativeContext) -> Reply:
    """The list from which Rancher's form takes its options. It has one entry for each vGPU type."""
    devices = [vgpu_device(vgpu_type) for vgpu_type in _vgpu_types(context.ledger.fleet)]
    return Reply(200, {"type": "collection", "resourceType": VGPU_DEVICE_KIND, "data": devices})


async def harvester_cluster(context: NativeContext) -> Reply:
    """The cluster, with the link to its device capacity."""
    link = context.http.url.replace(path=_CLUSTER_PATH, query="link=deviceCapacity")
    prefix = context.http.headers.get("x-forwarded-prefix")
    # Behind a proxy the link has no host, so the browser stays with the one that it has signed in to.
    url = f"{prefix.rstrip('/')}{link.path}?{link.query}" if prefix else str(link)
    return Reply(200, {"id": "local", "type": "cluster", "links": {"deviceCapacity": url}})


async def harvester_capacity(context: NativeContext) -> Reply:
    """How many vGPUs of each type could be granted, were that the only type asked for. Never negative."""
    if context.query["link"].optional_text() != "deviceCapacity":
        raise context.query["link"].error("must be deviceCapacity, the only link there is.")
    fleet, ignored_claims = context.ledger.fleet, _credited_claims(context)
    questions = {
        vgpu_type: capacity_problem(
            fleet, context.project, Request({"vgpu": Need("VGPU", type=vgpu_type)}), ignored_claims
        )
        for vgpu_type in _vgpu_types(fleet)
    }

    def count(index: HostIndex) -> dict[str, str]:
        totals: Counter[str] = Counter()
        for host in index.walk(index.hosts_open_to(context.project)):
            for pool in host.pools:
                totals[pool.resource_class] += pool.total
        capacities = {
            resource_name(vgpu_type): solve_capacity(question, index)
            for vgpu_type, question in questions.items()
        }
        vgpus = {
            name: str(capacity.fits)
            for name, capacity in capacities.items()
            if capacity.fits or capacity.exact
        }
        return {"cpu": str(totals["VCPU"]), "memory": f"{totals['MEMORY_MB'] * 1024}Ki", **vgpus}

    return Reply(200, await context.ledger.search(count))


async def harvester_request(context: NativeContext) -> Reply:
    """The request that a machine pool's `vgpuInfo` and `quantity` amount to."""
    types = _vgpu_types(context.ledger.fleet)
    return Reply(200, await context.parse_body(lambda field: read_machine_pool(field, types)))


async def harvester_annotations(context: NativeContext) -> Reply:
    """For each replica of a claim, the annotation that Harvester gives a running VM."""
    claim = find_claim(context.ledger.fleet, context.project, context.name)

    def annotations(fleet: Fleet) -> list[dict[str, str]]:
        details = (allocation_details(replica) for replica in claim_view(fleet, claim).replicas)
        return [
            {"harvesterhci.io/deviceAllocationDetails": msgspec.json.encode(replica_details).decode()}
            for replica_details in details
        ]

    return Reply(200, await describe_claims(context.ledger, [claim], annotations))


class MachinePool(msgspec.Struct, rename="camel"):
    vgpu_info: str
    quantity: int = 1


def _credited_claims(context: NativeContext) -> list[Consumer]:
    """Return the claims whose vGPUs count as free: those in `without`, and those of a cluster being edited.

    The form does not say which cluster it edits, but the address of its page does.
    """
    fleet, project = context.ledger.fleet, context.project
    names = [read_name(item) for item in context.query["without"].items()]
    if cluster := edited_cluster(context.http.headers.get("referer", "")):
        names += (
            name for owner, name in fleet.claims if (owner, name.partition(".")[0]) == (project, cluster)
        )
    return [find_claim(fleet, project, name) for name in dict.fromkeys(names)]


def _vgpu_types(fleet: Fleet) -> list[str]:
    offered_types = fleet.hosts.facts.values((index_keys.OFFERS, "VGPU"))
    return sorted(str(vgpu_type) for vgpu_type in offered_types if vgpu_type)[: limits.LIST_LENGTH]


_STATUSES = {200: "The answer.", 404: "There is no such claim."}
_CAPACITY_QUERY = PROJECT_PARAMETER | {
    "link": "`deviceCapacity`.",
    "without": "A claim whose vGPUs count as free. May repeat.",
}

ROUTES = (
    NativeRoute(
        "GET",
        f"/v1/{VGPU_DEVICE_KIND}",
        harvester_vgpu_devices,
        {200: "The list."},
        reply_type=dict,
        roles=VIEWERS,
    ),
    NativeRoute(
        "GET",
        "/v1/harvester/cluster/local",
        harvester_cluster,
        {200: "The cluster."},
        reply_type=dict,
        headers={"X-Forwarded-Prefix": "The path under which a proxy serves the link."},
        roles=VIEWERS,
    ),
    NativeRoute(
        "GET",
        _CLUSTER_PATH,
        harvester_capacity,
        _STATUSES,
        None,
        dict[str, str],
        _CAPACITY_QUERY,
        {"Referer": "If this is Rancher's page that edits a cluster, the cluster's vGPUs count as free."},
        roles=VIEWERS,
    ),
    NativeRoute(
        "POST",
        "/v1/harvester/request",
        harvester_request,
        {200: "The request."},
        MachinePool,
        Request,
        roles=VIEWERS,
        is_read_only=True,
    ),
    NativeRoute(
        "GET",
        "/v1/harvester/claims/{name}",
        harvester_annotations,
        _STATUSES,
        None,
        list[dict[str, str]],
        PROJECT_PARAMETER,
        roles=VIEWERS,
    ),
)
