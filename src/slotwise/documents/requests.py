"""Reading requests and plans. Equal requests read as equal values, however they were written."""

from collections.abc import Collection

from slotwise.documents.fields import Field, quoted, suggestion
from slotwise.documents.names import read_attribute, read_class, read_name, read_traits
from slotwise.documents.times import read_duration
from slotwise.model import limits
from slotwise.model.requests import Attach, HostSelector, Need, Plan, Request, Rule, Strength, Where

_ATTACHES: tuple[Attach, ...] = ("vm", "container")
_STRENGTHS: tuple[Strength, ...] = ("required", "if_known", "preferred")


def read_request(field: Field) -> Request:
    field.only("replicas", "attach", "needs", "rules", "hosts", "replace", "ready_within")
    needs = {read_name(key): _need(value) for key, value in field["needs"].entries(limits.NEEDS)}
    if not needs:
        raise field["needs"].error("is missing or empty. Name at least one, such as gpu: {class: PGPU}.")
    hosts = field["hosts"].only("traits", "where", "rules")
    return Request(
        needs=needs,
        rules=tuple(_rule(item, needs) for item in field["rules"].items(limits.RULES)),
        replicas=field["replicas"].integer(1, limits.REPLICAS, default=1),
        attach=field["attach"].choice(_ATTACHES),
        hosts=HostSelector(
            traits=read_traits(hosts["traits"], may_forbid=True),
            where=read_where(hosts["where"]),
            rules=tuple(_host_rule(item) for item in hosts["rules"].items(limits.RULES)),
        ),
        replace=field["replace"].boolean(),
        ready_within=read_duration(field["ready_within"])
        if field["ready_within"]
        else Request({}).ready_within,
    )


def read_plan(field: Field) -> Plan:
    if not field.only("requests", "without")["requests"]:
        raise field["requests"].error("is missing. List the requests that must fit together.")
    return Plan(
        requests=tuple(read_request(item) for item in field["requests"].items(limits.REQUESTS_IN_A_PLAN)),
        without=tuple(read_name(item) for item in field["without"].items(limits.CLAIMS_LEFT_OUT)),
    )


def read_where(field: Field) -> Where:
    where: Where = {}
    for key, value in field.entries():
        wanted = sorted({read_attribute(key.text(), item) for item in value.items()})
        if not wanted:
            raise value.error("has no value. Give one, or a list of which any will do.")
        where[key.text()] = wanted[0] if len(wanted) == 1 else tuple(wanted)
    return where


def _need(field: Field) -> Need:
    field.only("class", "count", "type", "traits", "where")
    return Need(
        resource_class=read_class(field["class"]),
        count=field["count"].integer(1, limits.AMOUNT, default=1),
        type=field["type"].optional_text(),
        traits=read_traits(field["traits"], may_forbid=True),
        where=read_where(field["where"]),
    )


def _rule(field: Field, needs: Collection[str]) -> Rule:
    field.only("same", "distinct", "paired", "needs", "strength")
    covered = tuple(_need_name(item, needs) for item in field["needs"].items(limits.NEEDS))
    if field["needs"] and (not covered or len(set(covered)) < len(covered)):
        raise field["needs"].error("must name needs, each once. Leave it out to cover them all.")
    if field["paired"] and not covered and len(needs) == 2:
        covered = tuple(sorted(needs))
    if field["paired"] and len(covered) != 2:
        raise field.error("pairs two needs. Name them, such as needs: [gpu, nic].")
    return _one_of(field, ("same", "distinct", "paired"), covered or None)


def _host_rule(field: Field) -> Rule:
    return _one_of(field.only("same", "distinct", "strength"), ("same", "distinct"), None)


def _one_of(field: Field, kinds: tuple[str, ...], needs: tuple[str, ...] | None) -> Rule:
    given = {kind: field[kind].text() for kind in kinds if field[kind]}
    if len(given) != 1:
        raise field.error(f"must have exactly one of {', '.join(kinds)}. Write each rule as its own item.")
    return Rule(**given, needs=needs, strength=field["strength"].choice(_STRENGTHS))


def _need_name(field: Field, needs: Collection[str]) -> str:
    if (name := field.text()) not in needs:
        raise field.error(
            f"there is no need {quoted(name)}. {suggestion(name, needs)}The needs are: {', '.join(needs)}."
        )
    return name
