"""Reporting, labelling and removing hosts."""

from collections.abc import Iterable

from msgspec.structs import replace

from slotwise.fleet.fleet import Fleet
from slotwise.model import limits
from slotwise.model.errors import BadInput, InUse, NameTaken, NotFound
from slotwise.model.hosts import Host, LabelChange, Labels
from slotwise.model.records import Change, Consumer
from slotwise.model.trees import tree_of
from slotwise.solver.state import HostState

_CLAIMS_NAMED = 5


def find_host(fleet: Fleet, name: str) -> HostState:
    if (host := fleet.hosts.get(name)) is None:
        raise NotFound(f"There is no host {name!r}. `slotwise hosts` lists them.")
    return host


def report(fleet: Fleet, host: Host) -> Change:
    """A report replaces the last one, but ends no claim and drops no label. An equal one changes nothing."""
    tree = tree_of(host)
    for provider in tree:
        other = fleet.providers.get(provider.uuid, provider)
        if other.root != provider.root:
            raise NameTaken(
                f"The name {provider.name!r} is taken by a part of host "
                f"{fleet.providers[other.root].name!r}. Rename one of the two hosts."
            )
    if (old := fleet.hosts.get(host.name)) is None:
        return Change(providers=tuple(tree))
    tree[0] = replace(tree[0], labels=old.root.labels)
    gone = old.providers.keys() - {provider.uuid for provider in tree}
    held = providers_held(fleet.tenants(host.name)) if gone else set()
    tree += (replace(old.providers[uuid], missing=True, parent=tree[0].uuid) for uuid in sorted(gone & held))
    return Change(
        providers=tuple(provider for provider in tree if provider != old.providers.get(provider.uuid)),
        dropped_providers=tuple(sorted(gone - held)),
    )


def label(fleet: Fleet, name: str, edit: LabelChange) -> Change:
    root = find_host(fleet, name).root
    merged = {**root.labels.attributes, **edit.attributes}
    labels = Labels(
        attributes={key: value for key, value in merged.items() if value is not None},
        traits=tuple(sorted({*root.labels.traits, *edit.add_traits} - {*edit.remove_traits})),
    )
    if max(len(labels.attributes), len(labels.traits)) > limits.LIST_LENGTH:
        raise BadInput(f"A host takes at most {limits.LIST_LENGTH} labels of a kind. Remove some first.")
    return Change(providers=(replace(root, labels=labels),)) if labels != root.labels else Change()


def remove(fleet: Fleet, name: str) -> Change:
    host = find_host(fleet, name)
    if tenants := sorted(tenant.name for tenant in fleet.tenants(name)):
        more = f" and {len(tenants) - _CLAIMS_NAMED} more" if len(tenants) > _CLAIMS_NAMED else ""
        raise InUse(
            f"Host {name!r} still has claims. Release {', '.join(tenants[:_CLAIMS_NAMED])}{more} first."
        )
    return Change(dropped_providers=tuple(host.providers))


def providers_held(consumers: Iterable[Consumer]) -> set[str]:
    return {own.provider for consumer in consumers for share in consumer.shares for own in share.allocations}
