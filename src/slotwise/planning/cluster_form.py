"""Holds the console's form for a cluster, and turns it into a batch.

A cluster is a set of pools. Each pool is so many equal machines, and is one claim, named CLUSTER.POOL.
"""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import yaml
from msgspec.structs import replace

from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.formats.requests import read_request
from slotwise.formats.shorthand import levels_document
from slotwise.model import limits
from slotwise.model.claim_changes import Batch
from slotwise.model.errors import BadInput, Refused
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Need, Request
from slotwise.model.segments import why_size_is_wrong
from slotwise.state.fleet import Fleet
from slotwise.views.fleet_totals import Offering

MAX_POOLS = 16  # A form has at most so many pools,
MAX_DEVICE_LINES = 4  # and a pool at most so many lines.
_CLASS_OF_FIELD = {"cpus": "VCPU", "memory": "MEMORY_MB"}


@dataclass
class DeviceLine:
    """One kind of device, and how many each machine gets, as typed.

    `paired` is the attribute on which its units match the first line's, in the ratio of their counts.
    `aligned` is the attribute in which they have the same values on every machine.
    """

    ware: str = ""  # It is spelt as by `encode_menu_value`.
    count: str = "1"
    paired: str = ""
    aligned: str = ""


@dataclass
class ClusterPool:
    """One pool of the form, as typed.

    `was` is the uuid of the claim that it edits. If that claim's request says more than the form can, it is
    kept in `fixed`, and the form can only resize it.
    """

    name: str = ""
    machines: str = "1"
    lines: list[DeviceLine] = field(default_factory=lambda: [DeviceLine()])
    cpus: str = ""
    memory: str = ""
    numa: bool = False
    apart: bool = False
    container: bool = False
    compact: str = ""  # It is spelt as for `--compact`, and is empty for the fleet's levels.
    segment_size: str = ""
    segment_attribute: str = ""
    spares: str = ""
    was: str = ""
    fixed: Request | None = None

    @property
    def has_fabric_settings(self) -> bool:
        settings = (self.compact, self.segment_size, self.segment_attribute, self.spares)
        return any(settings) or any(line.paired or line.aligned for line in self.lines)


@dataclass
class ClusterForm:
    """The whole form. `had` has the stamp of each claim that was there when the edit began."""

    name: str
    project: str
    pools: list[ClusterPool]
    had: list[str]


def encode_menu_value(ware: Offering) -> str:
    """Return the value that stands for a kind of device in the form's menu."""
    return json.dumps(ware, separators=(",", ":"))


def decode_menu_value(key: str) -> Offering | None:
    """Return the kind of device that a value of the menu stands for, or None if it is not one."""
    try:
        return msgspec.json.decode(key, type=Offering)
    except (ValueError, RecursionError):
        return None


def cluster_of(claim: Consumer) -> str:
    return split_claim_name(claim.name)[0]


def split_claim_name(name: str) -> tuple[str, str]:
    """Split a claim's name into cluster and pool. A pool starts with a letter, so `llama-3.1` has none."""
    cluster, _, pool = name.rpartition(".")
    return (cluster, pool) if cluster and pool[:1].isalpha() else (name, "")


def stamp_of(claim: Consumer) -> str:
    """Return a text that differs once the claim is resized, so that an old page cannot undo that.

    An ETag would also change with each renewal, which must not cost someone a long edit.
    """
    return f"{claim.uuid}:{claim.generation}"


def edited_claims_of(fleet: Fleet, form: ClusterForm) -> dict[str, Consumer]:
    """Return the claims that the form edits and that are still there, by uuid."""
    claims = (fleet.consumers.get(stamp.partition(":")[0]) for stamp in form.had)
    return {claim.uuid: claim for claim in claims if claim and claim.project == form.project}


def check_unchanged(fleet: Fleet, form: ClusterForm) -> None:
    if set(map(stamp_of, edited_claims_of(fleet, form).values())) != set(form.had):
        raise Refused(
            f"A pool of {form.name} has been resized or released since this edit began. Start it again."
        )


def read_cluster_form(fields: Mapping[str, str], project: str) -> ClusterForm:
    """Read the form from its fields, with the pool or line that the pressed button, `do`, adds or removes."""
    action = fields.get("do")
    pools = [
        _read_pool(fields, number, action)
        for number in range(MAX_POOLS)
        if (f"p{number}.machines" in fields or f"p{number}.name" in fields)
        and action != f"drop-pool {number}"
    ]
    if not pools or (action == "add-pool" and len(pools) < MAX_POOLS):
        taken_names = {pool.name for pool in pools}
        names = (f"pool{number}" for number in range(1, MAX_POOLS + 2))
        pools.append(ClusterPool(next(name for name in names if name not in taken_names)))
    return ClusterForm(fields.get("name", "").strip(), project, pools, fields.get("had", "").split())


def _read_pool(fields: Mapping[str, str], number: int, action: str | None) -> ClusterPool:
    prefix = f"p{number}."
    values = {
        key.removeprefix(prefix): value.strip() for key, value in fields.items() if key.startswith(prefix)
    }
    lines = [
        DeviceLine(*(values.get(f"{key}{line}", "") for key in ("ware", "count", "paired", "aligned")))
        for line in range(MAX_DEVICE_LINES)
        if f"count{line}" in values and action != f"drop-line {number} {line}"
    ]
    if not lines or (action == f"add-line {number}" and len(lines) < MAX_DEVICE_LINES):
        lines.append(DeviceLine())
    return ClusterPool(
        name=values.get("name", ""),
        machines=values.get("machines", ""),
        lines=lines,
        cpus=values.get("cpus", ""),
        memory=values.get("memory", ""),
        numa="numa" in values,
        apart="apart" in values,
        container="container" in values,
        compact=values.get("compact", ""),
        segment_size=values.get("segment_size", ""),
        segment_attribute=values.get("segment_attribute", ""),
        spares=values.get("spares", ""),
        was=values.get("was", ""),
    )


def pool_of(claim: Consumer, request: Request) -> ClusterPool:
    """Return the pool that shows an existing claim in the form."""
    hosts = request.hosts
    pool = ClusterPool(
        name=split_claim_name(claim.name)[1],
        machines=str(request.replicas),
        lines=[],
        numa=any(rule.same == "numa" for rule in request.rules),
        apart=any(rule.distinct == "host" for rule in hosts.rules),
        container=request.attach == "container",
        compact="" if hosts.compact is None else ",".join(hosts.compact) or "none",
        spares=str(request.spares or ""),
        was=claim.uuid,
    )
    if segments := next((rule for rule in hosts.rules if rule.every), None):
        pool.segment_size, pool.segment_attribute = str(segments.every), segments.attribute
    paired = {rule.needs[-1]: rule.paired for rule in request.rules if rule.paired and rule.needs}
    aligned = {rule.needs[0]: rule.aligned for rule in hosts.rules if rule.aligned and rule.needs}
    for name, need in request.needs.items():
        if need.resource_class == "VCPU":
            pool.cpus = str(need.count)
        elif need.resource_class == "MEMORY_MB":
            pool.memory = str(need.count)
        else:
            ware = encode_menu_value(ware_in(need))
            pool.lines.append(DeviceLine(ware, str(need.count), paired.get(name, ""), aligned.get(name, "")))
    if not _stands_for(pool, request):
        pool.fixed = request
    return pool


def _stands_for(pool: ClusterPool, request: Request) -> bool:
    """Return whether a pool gives back this very request, so that an edit loses nothing of it."""
    with suppress(BadInput):
        return 0 < len(pool.lines) <= MAX_DEVICE_LINES and request_of(pool) == request
    return False


def claim_name(form: ClusterForm, pool: ClusterPool) -> str:
    return f"{form.name}.{pool.name}" if pool.name else form.name


def request_of(pool: ClusterPool) -> Request:
    """Return the request that a pool stands for, or raise `BadInput`."""
    label = f"Pool {pool.name}".strip()
    machines = Field(pool.machines or None, f"{label}, machines")
    replicas = machines.integer(1, limits.REPLICAS)
    request = replace(pool.fixed or _unsized_request(pool, label), replicas=replicas)
    if problem := why_size_is_wrong(request):
        raise machines.error(problem)
    return request


def _unsized_request(pool: ClusterPool, label: str) -> Request:
    needs: dict[str, Need] = {}
    for line in pool.lines:
        if (ware := decode_menu_value(line.ware)) is None:
            raise BadInput(f"{label}: choose a device.")
        stem = ware.resource_class.lower()
        names = [stem, *(f"{stem}-{number}" for number in range(2, MAX_DEVICE_LINES + 2))]
        count = Field(line.count or None, f"{label}, devices for each machine").integer(1, limits.AMOUNT)
        needs[next(name for name in names if name not in needs)] = need_of(ware, count)
    lines_by_need = dict(zip(needs, pool.lines, strict=True))
    for field_name, resource_class in _CLASS_OF_FIELD.items():
        amount_field = Field(getattr(pool, field_name) or None, f"{label}, {field_name}")
        if amount := amount_field.integer(0, limits.AMOUNT, default=0):
            needs[resource_class.lower()] = Need(resource_class, amount)
    document = {
        "needs": msgspec.to_builtins(needs),
        "attach": "container" if pool.container else "vm",
        "rules": list(_rules_within_a_machine(pool, lines_by_need, needs)),
        "hosts": {
            "rules": list(_rules_across_machines(pool, lines_by_need, label)),
            "compact": levels_document(pool.compact) if pool.compact else None,
        },
        "spares": Field(pool.spares or None, f"{label}, spares").integer(0, limits.REPLICAS, default=0),
    }
    return read_request(Field(document, label))


def _rules_within_a_machine(
    pool: ClusterPool, lines_by_need: Mapping[str, DeviceLine], needs: Mapping[str, Need]
) -> Iterator[dict[str, object]]:
    if pool.numa:
        yield {"same": "numa"}
    first, *others = lines_by_need
    for name in others:
        if attribute := lines_by_need[name].paired:
            ratio = [needs[first].count, needs[name].count]
            yield {"paired": attribute, "needs": [first, name], "ratio": ratio}


def _rules_across_machines(
    pool: ClusterPool, lines_by_need: Mapping[str, DeviceLine], label: str
) -> Iterator[dict[str, object]]:
    if pool.segment_size or pool.segment_attribute:
        size = Field(pool.segment_size or None, f"{label}, machines in a segment").integer(1, limits.REPLICAS)
        if not pool.segment_attribute:
            raise BadInput(f"{label}: name what the hosts of a segment share, such as nvlink_domain.")
        yield {"same": pool.segment_attribute, "every": size}
    if pool.apart:
        yield {"distinct": "host"}
    for name, line in lines_by_need.items():
        if line.aligned:
            yield {"aligned": line.aligned, "needs": [name]}


def ware_in(need: Need) -> Offering:
    product = need.where.get("product")
    return Offering(need.resource_class, need.type, product if isinstance(product, str) else None)


def need_of(ware: Offering, count: int = 1) -> Need:
    return Need(
        ware.resource_class, count, ware.type, where={"product": ware.product} if ware.product else {}
    )


def batch_of(form: ClusterForm, pools: Sequence[ClusterPool], edited_claims: Mapping[str, Consumer]) -> Batch:
    """Return the batch for these pools. One that differs from its claim in more than size replaces that."""
    claims, staying_uuids = {}, set()
    for pool in pools:
        name, request = read_name(Field(claim_name(form, pool), "The name")), request_of(pool)
        if split_claim_name(name) != (form.name, pool.name):
            raise BadInput(f"Pool {pool.name!r}: its name must start with a letter, and have no dot.")
        if name in claims:
            raise BadInput(f"Two pools are named {pool.name!r}. Rename one.")
        claims[name], old_claim = request, edited_claims.get(pool.was)
        if (
            old_claim
            and old_claim.name == name
            and old_claim.request
            and replace(old_claim.request, replicas=request.replicas) == request
        ):
            staying_uuids.add(old_claim.uuid)
    return Batch(
        claims, tuple(claim.name for uuid, claim in edited_claims.items() if uuid not in staying_uuids)
    )


def as_yaml(batch: Batch) -> str:
    return yaml.safe_dump(
        msgspec.json.decode(msgspec.json.encode(batch)),
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
    )


def as_command(batch: Batch, project: str) -> str:
    """Return a shell command that commits the batch. It uses JSON, which no user's text can end early."""
    body = shlex.quote(msgspec.json.encode(batch).decode())
    return f"printf %s {body} | slotwise commit - --project {project}"
