"""Reads requests and plans. Equal requests read as equal values, however they were written."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from math import gcd
from typing import get_args

from msgspec.structs import replace

from slotwise.formats.claim_labels import read_labels
from slotwise.formats.ends import read_until
from slotwise.formats.fabrics import read_levels
from slotwise.formats.fields import Field, KeyReaders, quoted, suggestion
from slotwise.formats.names import read_attribute, read_class, read_name, read_traits
from slotwise.formats.networks import read_network
from slotwise.formats.times import read_duration
from slotwise.model import limits
from slotwise.model.hosts import PCPU
from slotwise.model.requests import Attach, HostSelector, Need, Plan, Policy, Request, Rule, Strength, Where
from slotwise.model.segments import why_size_is_wrong
from slotwise.model.yield_points import with_yield_points

_ATTACH_TARGETS: tuple[Attach, ...] = get_args(Attach)
_POLICIES: tuple[Policy, ...] = get_args(Policy)
_STRENGTHS: tuple[Strength, ...] = ("required", "if_known", "preferred")  # The first is the default.
RULE_KINDS = ("same", "distinct", "paired")
_HOST_RULE_KINDS = ("same", "distinct", "aligned")
_POOLED_CLASSES = ("VCPU", PCPU, "MEMORY_MB", "DISK_GB")
# msgspec leaves the struct's default object out of JSON, but the API shows `"hosts": {}` in every request.
_ANY_HOST = HostSelector()


def read_request(field: Field, caller_keys: tuple[str, ...] = ()) -> Request:
    """Read a request. Its mapping may also have the `caller_keys`, which are left for the caller to read."""
    field.allow_only_keys(*Request.__struct_fields__, *caller_keys)
    profile = read_name(field["profile"]) if field["profile"] else None
    needs = _read_needs(field["needs"])
    is_completed_later = bool(profile or (field["reservation"] and not needs))
    if not (needs or is_completed_later):
        raise field["needs"].error("is missing or empty. Name at least one, such as gpu: {class: PGPU}.")
    if (
        is_completed_later
        and not profile
        and field["replicas"]
        and field["replicas"].integer(1, limits.REPLICAS) == 1
    ):
        # One is also what leaving it out means, and that takes all of the reservation's replicas.
        raise field["replicas"].error("is 1, but there are no needs. To draw one replica, name its needs.")
    need_names = None if is_completed_later else needs.keys()
    rules = tuple([_read_rule(item, need_names) for item in field["rules"].items(limits.RULES)])
    readers = _REQUEST_READERS
    if caller_keys:
        readers = {key: read for key, read in readers.items() if key not in caller_keys}
    options = field.read_optional(readers)
    known_needs = None if is_completed_later else needs
    hosts = _read_host_selector(field["hosts"], known_needs) if field["hosts"] else _ANY_HOST
    request = Request(needs, rules, hosts=hosts, profile=profile, **options)
    # Without `replicas`, it may be a profile, or ask for a count. A claim is checked when it is placed.
    if field["replicas"] and not is_completed_later and (problem := why_size_is_wrong(request)):
        raise field["replicas"].error(problem)
    return request


def read_requests(fields: Iterable[Field]) -> Iterator[Request]:
    """Yield the request in each field. Plans and batches repeat, so equal neighbours are read once."""
    previous_field = None
    for field in fields:
        if previous_field is None or not _is_same_document(field, previous_field):
            request = read_request(field)
        yield request
        previous_field = field


def read_plan(field: Field) -> Plan:
    """Read the requests that must fit together, and the names of the claims to plan without."""
    field.allow_only_keys("requests", "without")
    if not field["requests"]:
        raise field["requests"].error("is missing. List the requests that must fit together.")
    return Plan(
        requests=tuple(read_requests(field["requests"].items(limits.REQUESTS_IN_A_PLAN))),
        without=tuple(read_name(item) for item in field["without"].items(limits.CLAIMS_LEFT_OUT)),
    )


def read_where(field: Field) -> Where:
    """Read conditions on attributes. Each has one value, or a list of values of which any will do."""
    where: Where = {}
    for key, value in field.entries():
        items = value.items()
        if not items:
            raise value.error("has no value. Give one, or a list of which any will do.")
        name = key.text()
        where[name] = read_attribute(name, items[0]) if len(items) == 1 else _read_any_of(name, items)
    return where


def _is_same_document(field: Field, other: Field) -> bool:
    """Return whether two requests are equal and list their needs in the same order, which claims keep."""
    return field.value == other.value and field["needs"].keys() == other["needs"].keys()


def _read_any_of(attribute: str, items: list[Field]) -> str | tuple[str, ...]:
    """Read the values that will do for an attribute. If they are all the same, return that value alone."""
    values = sorted({read_attribute(attribute, item) for item in with_yield_points(items)})
    return values[0] if len(values) == 1 else tuple(values)


def _read_needs(field: Field) -> dict[str, Need]:
    needs = {}
    combinations = 1
    for key, value in field.entries(limits.NEEDS):
        name = read_name(key)
        needs[name] = _read_need(value)
        combinations *= 1 + len(needs[name].otherwise)
    if combinations > limits.VARIANTS:
        raise field.error(f"have over {limits.VARIANTS} combinations of alternatives. Give fewer.")
    return needs


def _read_need(field: Field) -> Need:
    """Read a need together with its alternatives.

    Alternatives may be written as a list with the best first, or under `else`, or both. They end up in one
    flat tuple: `[A, B, C]` and `{A, else: {B, else: C}}` both read as A with `otherwise=(B, C)`.
    """
    if isinstance(field.value, dict) and "else" not in field.value:
        return _read_choice(field)  # Most needs have no alternatives.
    unread = field.items(limits.VARIANTS)
    if not unread:
        raise field.error("is empty. Give it a class, such as {class: PGPU}.")
    choices: list[Need] = []
    # One choice over the limit is enough for `_read_needs` to refuse the request.
    while unread and len(choices) <= limits.VARIANTS:
        item = unread.pop(0)
        choices.append(_read_choice(item))
        unread = item["else"].items(limits.VARIANTS) + unread
    if any(choice.network != choices[0].network for choice in choices):
        raise field.error("has alternatives that differ in `network`. Give them all the same.")
    return replace(choices[0], otherwise=tuple(choices[1:]))


def _read_choice(field: Field) -> Need:
    """Read one way to meet a need, and ignore the alternatives under its `else`."""
    field.allow_only_keys(*Need.__struct_encode_fields__)
    return Need(read_class(field["class"]), **field.read_optional(_NEED_READERS))


def _read_rule(field: Field, need_names: Collection[str] | None) -> Rule:
    """Read a rule about the units of one replica.

    `need_names` is None for a request with a profile, whose needs are not all known yet.
    """
    field.allow_only_keys(*RULE_KINDS, "needs", "strength", "ratio")
    covered_needs = _read_covered_needs(field["needs"], need_names) if field["needs"] else None
    if field["paired"]:
        if covered_needs is None and need_names and len(need_names) == 2:
            # No other pair could be meant, and only a ratio depends on their order.
            covered_needs = tuple(need_names if field["ratio"] else sorted(need_names))
        if covered_needs is None or len(covered_needs) != 2:
            raise field.error("pairs two needs. Name them, such as needs: [gpu, nic].")
    rule = _build_rule(field, RULE_KINDS, covered_needs)
    return replace(rule, ratio=_read_ratio(field["ratio"], rule)) if field["ratio"] else rule


def _read_ratio(field: Field, rule: Rule) -> tuple[int, int] | None:
    """Read a ratio, in its lowest terms. One to one is the same as none."""
    if not rule.paired:
        raise field.error(f"goes only with `paired`, and this rule is `{rule.kind}`. Leave it out.")
    terms = [item.integer(1, limits.CELLS) for item in field.items()]
    if len(terms) != 2:
        raise field.error("must have a number for each of the two needs, such as [1, 4].")
    first, second = (term // gcd(*terms) for term in terms)
    return None if first == second else (first, second)


def _read_covered_needs(field: Field, need_names: Collection[str] | None) -> tuple[str, ...]:
    """Read the names of the needs that a rule is limited to."""
    covered_needs = []
    for item in field.items(limits.NEEDS):
        name = item.text()
        if need_names is not None and name not in need_names:
            raise item.error(
                f"there is no need {quoted(name)}. {suggestion(name, need_names)}"
                f"The needs are: {', '.join(need_names)}."
            )
        covered_needs.append(name)
    if not covered_needs or len(set(covered_needs)) < len(covered_needs):
        raise field.error("must name needs, each once. Leave it out to cover them all.")
    return tuple(covered_needs)


def _read_host_rule(field: Field, needs: Mapping[str, Need] | None) -> Rule:
    """Read a rule across a request's replicas. `needs` is None if a profile may add to them."""
    if field["aligned"]:
        return _read_aligned_rule(field, needs)
    field.allow_only_keys(*_HOST_RULE_KINDS, "strength", "every")
    rule = _build_rule(field, _HOST_RULE_KINDS, None)
    return replace(rule, every=field["every"].integer(1, limits.REPLICAS)) if field["every"] else rule


def _read_aligned_rule(field: Field, needs: Mapping[str, Need] | None) -> Rule:
    field.allow_only_keys(*_HOST_RULE_KINDS, "strength", "needs")
    covered_needs = _read_covered_needs(field["needs"], needs) if field["needs"] else tuple(needs or ())
    if len(covered_needs) != 1:
        raise field.error("aligns one need. Name it, such as needs: [nic], and give each need its own rule.")
    if (need := (needs or {}).get(covered_needs[0])) and (
        need.otherwise or need.resource_class in _POOLED_CLASSES
    ):
        raise field.error(
            "cannot align CPUs, memory, disk or alternatives. Align a need of one kind of device."
        )
    rule = _build_rule(field, _HOST_RULE_KINDS, covered_needs)
    if rule.strength == "if_known":
        raise field["strength"].error("cannot be if_known for `aligned`. Write required or preferred.")
    return rule


def _build_rule(field: Field, kinds: tuple[str, ...], covered_needs: tuple[str, ...] | None) -> Rule:
    """Build a rule from a mapping that must have exactly one of `kinds` as a key, as in `same: numa`."""
    attribute_by_kind = field.read_optional(_RULE_KIND_READERS)
    if len(attribute_by_kind) != 1:
        raise field.error(f"must have exactly one of {', '.join(kinds)}. Write each rule as its own item.")
    return Rule(**attribute_by_kind, needs=covered_needs, strength=field["strength"].choice(_STRENGTHS))


def _read_host_selector(field: Field, needs: Mapping[str, Need] | None) -> HostSelector:
    field.allow_only_keys(*HostSelector.__struct_fields__)
    rules = tuple([_read_host_rule(item, needs) for item in field["rules"].items(limits.RULES)])
    aligned_needs = [rule.needs for rule in rules if rule.aligned]
    if len(set(aligned_needs)) < len(aligned_needs):
        raise field["rules"].error("align one need twice. Keep one `aligned` rule for each need.")
    return HostSelector(rules=rules, **field.read_optional(_HOST_SELECTOR_READERS))


def _read_notice(field: Field) -> int:
    seconds = read_duration(field)
    if seconds > limits.NOTICE_SECONDS:
        raise field.error(f"is over {limits.NOTICE_SECONDS // 60} minutes, which is the limit. Shorten it.")
    return seconds


_REQUEST_READERS: KeyReaders = {
    "replicas": lambda field: field.integer(1, limits.REPLICAS),
    "attach": lambda field: field.choice(_ATTACH_TARGETS),
    "replace": Field.boolean,
    "labels": read_labels,
    "ready_within": read_duration,
    "policy": lambda field: field.choice(_POLICIES),
    "queue": Field.boolean,
    "priority": lambda field: field.integer(-limits.PRIORITY, limits.PRIORITY),
    "preemptible": Field.boolean,
    "notice": _read_notice,
    "lease": read_duration,
    "until": read_until,
    "duration": read_duration,
    "reservation": read_name,
    "spares": lambda field: field.integer(0, limits.REPLICAS),
}
_NEED_READERS: KeyReaders = {
    "count": lambda field: field.integer(1, limits.AMOUNT),
    "type": Field.text,
    "traits": lambda field: read_traits(field, may_forbid=True),
    "where": read_where,
    "not_types": lambda field: tuple(sorted({item.text() for item in field.items()})),
    "network": read_network,
}
_RULE_KIND_READERS: KeyReaders = dict.fromkeys((*RULE_KINDS, "aligned"), Field.text)
_HOST_SELECTOR_READERS: KeyReaders = {
    "traits": lambda field: read_traits(field, may_forbid=True),
    "where": read_where,
    "compact": read_levels,
}
