"""Holds the console's form for a cluster, and turns it into a batch.

A cluster is a set of pools. Each pool is so many equal machines, and is one claim, named CLUSTER.POOL.
A claim whose name has no pool in it stands alone, even if a cluster has the same name.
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
from slotwise.formats.form_values import read_form_value
from slotwise.formats.names import read_name
from slotwise.formats.requests import read_request
from slotwise.formats.shorthand import levels_document
from slotwise.formats.times import format_utc, read_duration
from slotwise.model import limits
from slotwise.model.claim_changes import Batch
from slotwise.model.errors import BadInput, NameTaken, Refused
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Need, Request, Rule
from slotwise.model.segments import why_size_is_wrong
from slotwise.state.fleet import Fleet
from slotwise.views.fleet_totals import Offering

MAX_POOLS = 16  # A form has at most so many pools,
MAX_DEVICE_LINES = 4  # and a pool at most so many lines.
_AMOUNT_FIELDS = (("cpus", "CPUs", "VCPU"), ("memory", "memory", "MEMORY_MB"))  # A key, a label and a class.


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
    kept in `fixed`, and the form can only resize it. `preferred` has the keys of those of its
    `rule_titles` that are not required. Only a new pool has a `duration`: a claim's page moves its end.
    """

    name: str = ""
    machines: str = "1"
    lines: list[DeviceLine] = field(default_factory=lambda: [DeviceLine()])
    cpus: str = ""
    memory: str = ""
    duration: str = ""
    numa: bool = False
    apart: bool = False
    container: bool = False
    compact: str = ""  # It is spelt as for `--compact`, and is empty for the fleet's levels.
    segment_size: str = ""
    segment_attribute: str = ""
    spares: str = ""
    preferred: tuple[str, ...] = ()
    was: str = ""
    fixed: Request | None = None

    @property
    def has_fabric_settings(self) -> bool:
        settings = (self.compact, self.segment_size, self.segment_attribute, self.spares)
        return any(settings) or any(line.paired or line.aligned for line in self.lines)

    @property
    def rule_titles(self) -> dict[str, str]:
        """What the form calls each rule that this pool can have, by its key."""
        titles = {"numa": "All on one NUMA node", "apart": "One machine to a host", "segments": "Segments"}
        for line in range(len(self.lines)):
            titles[f"aligned{line}"] = f"Alignment of device {line + 1}"
            if line:
                titles[f"paired{line}"] = f"Pairing of device {line + 1}"
        return titles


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


def pools_of(fleet: Fleet, project: str, cluster: str) -> list[Consumer]:
    """Return the claims that are named as pools of a cluster."""
    keys = fleet.claims.irange((project, f"{cluster}."), (project, f"{cluster}/"))
    return [claim for key in keys if (claim := fleet.claims[key]).request and cluster_of(claim) == cluster]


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


def is_in_use(fleet: Fleet, project: str, name: str) -> bool:
    """Return whether a claim or a cluster has this name."""
    return (project, name) in fleet.claims or bool(pools_of(fleet, project, name))


def check_names(fleet: Fleet, form: ClusterForm) -> None:
    """Refuse names that would make the form's claims part of another cluster, or take another claim's."""
    if not form.had and is_in_use(fleet, form.project, form.name):
        raise NameTaken(f"The name {form.name} is in use. Choose another, or edit that one.")
    if len(form.pools) > 1 and not all(pool.name for pool in form.pools):
        raise BadInput("Pool name: is missing. Where there are several pools, each needs one.")
    edited_claims = edited_claims_of(fleet, form)
    for name in (claim_name(form, pool) for pool in form.pools):
        if (namesake := fleet.claims.get((form.project, name))) and namesake.uuid not in edited_claims:
            raise NameTaken(f"The name {name} is in use. Give the pool another, or edit that one.")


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
    line_numbers = [
        line
        for line in range(MAX_DEVICE_LINES)
        if f"count{line}" in values and action != f"drop-line {number} {line}"
    ]
    lines = [
        DeviceLine(*(values.get(f"{key}{line}", "") for key in ("ware", "count", "paired", "aligned")))
        for line in line_numbers
    ]
    preferred = [key for key in ("numa", "apart", "segments") if f"prefer.{key}" in values]
    for position, line in enumerate(line_numbers):
        preferred += (f"{key}{position}" for key in ("paired", "aligned") if f"prefer.{key}{line}" in values)
    if not lines or (action == f"add-line {number}" and len(lines) < MAX_DEVICE_LINES):
        lines.append(DeviceLine())
    return ClusterPool(
        name=values.get("name", ""),
        machines=values.get("machines", ""),
        lines=lines,
        cpus=values.get("cpus", ""),
        memory=values.get("memory", ""),
        duration=values.get("duration", ""),
        numa="numa" in values,
        apart="apart" in values,
        container="container" in values,
        compact=values.get("compact", ""),
        segment_size=values.get("segment_size", ""),
        segment_attribute=values.get("segment_attribute", ""),
        spares=values.get("spares", ""),
        preferred=tuple(sorted(preferred)),
        was=values.get("was", ""),
    )


def pool_of(claim: Consumer, request: Request) -> ClusterPool:
    """Return the pool that shows an existing claim in the form."""
    hosts = request.hosts
    preferences = (rule for rule in (*request.rules, *hosts.rules) if rule.strength == "preferred")
    pool = ClusterPool(
        name=split_claim_name(claim.name)[1],
        machines=str(request.replicas),
        lines=[],
        numa=any(rule.same == "numa" for rule in request.rules),
        apart=any(rule.distinct == "host" for rule in hosts.rules),
        container=request.attach == "container",
        compact="" if hosts.compact is None else ",".join(hosts.compact) or "none",
        spares=str(request.spares or ""),
        preferred=tuple(sorted(rule_key(request, rule) for rule in preferences)),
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


def rule_key(request: Request, rule: Rule) -> str:
    """Return the key, among a pool's `rule_titles`, of a rule of the request that the pool stands for."""
    if rule.needs and rule.kind in ("paired", "aligned"):
        return f"{rule.kind}{list(request.needs).index(rule.needs[-1])}"
    return "segments" if rule.every else "apart" if rule.distinct else "numa"


def _stands_for(pool: ClusterPool, request: Request) -> bool:
    """Return whether a pool gives back this very request, so that an edit loses nothing of it.

    It has neither the claim's labels nor its end, but `batch_of` keeps those.
    """
    with suppress(BadInput):
        is_same = request_of(pool) == replace(request, labels={}, until=None, duration=None)
        return is_same and 0 < len(pool.lines) <= MAX_DEVICE_LINES
    return False


def claim_name(form: ClusterForm, pool: ClusterPool) -> str:
    return f"{form.name}.{pool.name}" if pool.name else form.name


def request_of(pool: ClusterPool) -> Request:
    """Return the request that a pool stands for, or raise `BadInput`."""
    label = f"Pool {pool.name}".strip()
    machines = Field(pool.machines or None, f"{label}, machines")
    replicas = machines.integer(1, limits.REPLICAS)
    request = replace(pool.fixed or _unsized_request(pool, label), replicas=replicas)
    if pool.duration:
        request = replace(request, duration=read_duration(Field(pool.duration, f"{label}, ends after")))
    if problem := why_size_is_wrong(request):
        raise machines.error(problem.replace("replicas", "machines"))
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
    for key, title, resource_class in _AMOUNT_FIELDS:
        amount_field = Field(getattr(pool, key) or None, f"{label}, {title}")
        if amount := amount_field.integer(0, limits.AMOUNT, default=0):
            needs[resource_class.lower()] = Need(resource_class, amount)
    rules = dict(_rules_within_a_machine(pool, lines_by_need, needs))
    host_rules = dict(_rules_across_machines(pool, lines_by_need, label))
    for key, rule in (rules | host_rules).items():
        rule["strength"] = "preferred" if key in pool.preferred else "required"
    document = {
        "needs": msgspec.to_builtins(needs),
        "attach": "container" if pool.container else "vm",
        "rules": list(rules.values()),
        "hosts": {
            "rules": list(host_rules.values()),
            "compact": levels_document(pool.compact) if pool.compact else None,
        },
        "spares": Field(pool.spares or None, f"{label}, spares").integer(0, limits.REPLICAS, default=0),
    }
    titles_by_path = {"needs": "Device", "hosts.compact": "Compact on", "spares": "Spares"}
    for path, keys in (("rules", rules), ("hosts.rules", host_rules)):
        titles_by_path |= {f"{path}[{index}]": pool.rule_titles[key] for index, key in enumerate(keys)}
    return read_form_value(read_request, document, label, titles_by_path)


def _rules_within_a_machine(
    pool: ClusterPool, lines_by_need: Mapping[str, DeviceLine], needs: Mapping[str, Need]
) -> Iterator[tuple[str, dict[str, object]]]:
    if pool.numa:
        yield "numa", {"same": "numa"}
    first, *others = lines_by_need
    for position, name in enumerate(others, 1):
        if attribute := lines_by_need[name].paired:
            ratio = [needs[first].count, needs[name].count]
            yield f"paired{position}", {"paired": attribute, "needs": [first, name], "ratio": ratio}


def _rules_across_machines(
    pool: ClusterPool, lines_by_need: Mapping[str, DeviceLine], label: str
) -> Iterator[tuple[str, dict[str, object]]]:
    if pool.segment_size or pool.segment_attribute:
        size = Field(pool.segment_size or None, f"{label}, machines in a segment").integer(1, limits.REPLICAS)
        if not pool.segment_attribute:
            raise BadInput(f"{label}: name what the hosts of a segment share, such as nvlink_domain.")
        yield "segments", {"same": pool.segment_attribute, "every": size}
    if pool.apart:
        yield "apart", {"distinct": "host"}
    for position, (name, line) in enumerate(lines_by_need.items()):
        if line.aligned:
            yield f"aligned{position}", {"aligned": line.aligned, "needs": [name]}


def ware_in(need: Need) -> Offering:
    product = need.where.get("product")
    return Offering(need.resource_class, need.type, product if isinstance(product, str) else None)


def need_of(ware: Offering, count: int = 1) -> Need:
    return Need(
        ware.resource_class, count, ware.type, where={"product": ware.product} if ware.product else {}
    )


def batch_of(form: ClusterForm, pools: Sequence[ClusterPool], edited_claims: Mapping[str, Consumer]) -> Batch:
    """Return the batch for these pools. One that differs from its claim in more than size replaces that.

    Pools find their claims by name, so one that was removed and added back as it was keeps its devices.
    A replacement has the labels of the old claim, and its end unless that has lapsed or the pool has its own.
    """
    claims, staying_uuids = {}, set()
    claims_by_name = {claim.name: claim for claim in edited_claims.values()}
    for pool in pools:
        if pool.name:
            read_name(Field(pool.name, "Pool name"))
        name, request = read_name(Field(claim_name(form, pool), "Name")), request_of(pool)
        if split_claim_name(name)[1] and not pool.name:
            raise BadInput("Pool name: is missing. With this dot in the cluster's name, its pool needs one.")
        if split_claim_name(name) != (form.name, pool.name):
            raise BadInput(f"Pool {pool.name!r}: its name must start with a letter, and have no dot.")
        if name in claims:
            raise BadInput(f"Two pools are named {pool.name!r}. Rename one.")
        if (old_claim := claims_by_name.get(name)) and (old_request := old_claim.request):
            request = replace(request, labels=old_request.labels)
            if _differs_only_in_size(old_request, request):
                request = replace(old_request, replicas=request.replicas)
                staying_uuids.add(old_claim.uuid)
            elif not (request.duration or old_claim.lifetime.lapsed) and (end := old_claim.lifetime.until):
                request = replace(request, until=format_utc(end))
        claims[name] = request
    return Batch(
        claims, tuple(claim.name for uuid, claim in edited_claims.items() if uuid not in staying_uuids)
    )


def _differs_only_in_size(old: Request, typed: Request) -> bool:
    """Return whether a pool asks for what its claim did. One with no duration keeps the claim's end."""
    return old == replace(
        typed, replicas=old.replicas, until=old.until, duration=typed.duration or old.duration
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
