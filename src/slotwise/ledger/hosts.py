"""Finds hosts, stores their reports, labels them and removes them."""

from collections.abc import Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from slotwise.ledger.device_history import (
    as_missing,
    find_overwritten,
    find_predecessors,
    full_id,
    give_up_oldest,
    is_another_device,
    with_earlier_faults,
)
from slotwise.model import limits
from slotwise.model.errors import BadInput, InUse, NameTaken, NotFound
from slotwise.model.handles import pci_address
from slotwise.model.hosts import Host, LabelChange, Labels
from slotwise.model.provider_trees import provider_tree, provider_uuid
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.placement_lookups import provider_by_name
from slotwise.views.visibility import may_look_at

_MAX_CLAIMS_NAMED = 5


def require_known_host(fleet: Fleet, name: str, project: str | None = None) -> str:
    """Return the name if it is a host's, even that of one that waits for Nova, or raise `NotFound`.

    A member of `project` does not know the hosts that are dedicated to others.
    """
    if name not in fleet.host_names or not may_look_at(fleet, name, project):
        raise NotFound(f"There is no host {name!r}. `slotwise hosts` lists them.")
    return name


def find_host(fleet: Fleet, name: str, project: str | None = None) -> HostState:
    """Return a host that has its root provider, or raise `NotFound`."""
    if (host := fleet.hosts.get(require_known_host(fleet, name, project))) is None:
        raise NotFound(f"Host {name!r} waits for Nova to make its root provider. Try again after that.")
    return host


def find_device(host: HostState, device: str) -> Provider:
    """Return the provider of a device, given its id or any spelling of its PCI address."""
    providers = {provider.device: provider for provider in host.providers.values() if provider.device}
    provider = providers.get(device) or providers.get(pci_address(device) or "")
    if provider is None:
        raise NotFound(
            f"{host.name} reports no device {device!r}. `slotwise devices --host {host.name}` lists them."
        )
    return provider


def report(fleet: Fleet, host: Host, *, forget_absent: bool = False) -> Change:
    """Replace a host's last report. No claim ends and no label goes, and an equal one changes nothing.

    With `forget_absent`, every device that the report lacks counts as unoffered.
    """
    old_host = fleet.hosts.get(host.name)
    old_providers, root = (old_host.providers, old_host.providers[old_host.root]) if old_host else ({}, None)
    if root and root.reported == (host.root == "nova"):
        raise NameTaken(
            f"Host {host.name!r} has its own root provider. Remove the host before using `root: nova`."
            if root.reported
            else f"Host {host.name!r} was made through Placement. Use `root: nova`, or another name."
        )
    is_cordoned = bool(root and root.cordon)
    if last_report := fleet.reports.get(host.name):
        _refuse_another_machine(host, last_report.machine, is_cordoned=is_cordoned)
    elif root:
        _refuse_another_machine(host, root.management.machine, is_cordoned=is_cordoned)
    stops_being_managed = root and root.management.managed and not host.managed
    if stops_being_managed and not is_cordoned and any(map(fleet.is_held, old_providers)):
        raise InUse(
            f"Host {host.name!r} is managed and has claims, which would then not be cleaned. "
            f"If that is meant, first run: slotwise hosts cordon {host.name}"
        )
    _refuse_a_second_name(fleet, host)
    unoffered = [old.device or "" for old in old_providers.values()] if forget_absent else host.unoffered
    merge = partial(_merge_report, fleet, old_providers, unoffered)
    if host.root == "slotwise":
        change = merge(provider_tree(host, provider_uuid(host.name)))
        return replace(change, reports=deleting([host.name])) if host.name in fleet.reports else change
    change = merge(providers_under_nova_root(host, root)) if root else Change()
    return replace(change, reports={host.name: host}) if last_report != host else change


def _refuse_a_second_name(fleet: Fleet, host: Host) -> None:
    """Refuse a report from a machine that the ledger knows as another host."""
    if not host.machine:
        return
    for same_machine in fleet.hosts.walk(fleet.hosts.facts.hosts(index_keys.MACHINE, host.machine)):
        if same_machine.name != host.name:
            raise NameTaken(
                f"This machine is already host {same_machine.name!r}, and its devices must not count twice. "
                f"Keep that name, or first run: slotwise hosts remove {same_machine.name}"
            )


def _refuse_another_machine(host: Host, known_machine: str | None, *, is_cordoned: bool) -> None:
    """Refuse a report that comes from another machine than the one that has the host's name.

    A cordon lets in only a report that names no machine, since a namesake's agent tries all the time.
    """
    if known_machine in (None, host.machine, *host.machine_aliases):
        return
    if host.machine:
        raise NameTaken(
            f"Host {host.name!r} is another machine. Give this one its own `name`. "
            f"If it replaces that one, first run: slotwise hosts remove {host.name}"
        )
    if not is_cordoned:
        raise NameTaken(
            f"Host {host.name!r} is a known machine, and this report names none. Give it its own `name`. "
            f"To replace that one's report, first run: slotwise hosts cordon {host.name}"
        )


def providers_under_nova_root(host: Host, root: Provider) -> list[Provider]:
    """Return Nova's root, which takes the host's attributes, and the reported providers below it."""
    return [
        replace(root, attributes=host.attributes).with_management(machine=host.machine, managed=host.managed),
        *provider_tree(host, root.uuid)[1:],
    ]


def as_first_reported(fleet: Fleet, root: Provider) -> Provider:
    """Return the root of a new host, unconfirmed if the ledger was restored and no agent manages it.

    Such a host may have joined after the backup was made, and have claims that the ledger has lost.
    """
    return root.with_management(unconfirmed=True) if fleet.restores and not root.management.managed else root


def refuse_taken_names(fleet: Fleet, providers: Iterable[Provider]) -> None:
    """Refuse providers whose names, or the names that Placement gives their types, are already in use."""
    uuids_by_name: dict[str, str] = {}
    for provider in providers:
        type_names = {f"{provider.name}_{offer.type}" for offer in provider.offers if offer.type}
        for name in (provider.name, *type_names):
            node = provider_by_name(fleet, name)
            owner = node.record if node else fleet.providers.get(provider.uuid)
            if owner and (owner.uuid, owner.root, owner.kind) != (
                provider.uuid,
                provider.root,
                provider.kind,
            ):
                if not owner.reported and owner.root == provider.root:
                    raise NameTaken(
                        f"Provider {name!r} was made through Placement, or imported, so no report can "
                        "replace it. Delete it through Placement once nothing is allocated on it."
                    )
                host_name = fleet.providers[owner.root].name
                raise NameTaken(
                    f"The name {name!r} is taken by a part of host {host_name!r}. Rename one of the two."
                )
            if uuids_by_name.setdefault(name, provider.uuid) != provider.uuid:
                raise NameTaken(f"A device and another's type would both be named {name!r}. Change an id.")


def label(fleet: Fleet, name: str, edit: LabelChange) -> Change:
    """Set and remove a host's labels. An attribute whose new value is None is removed."""
    root = find_host(fleet, name).root_provider
    attributes = {**root.labels.attributes, **edit.attributes}
    labels = Labels(
        attributes={key: value for key, value in attributes.items() if value is not None},
        traits=tuple(sorted({*root.labels.traits, *edit.add_traits} - {*edit.remove_traits})),
    )
    if max(len(labels.attributes), len(labels.traits)) > limits.LIST_LENGTH:
        raise BadInput(f"A host takes at most {limits.LIST_LENGTH} labels of a kind. Remove some first.")
    return Change(providers=by_uuid([replace(root, labels=labels)])) if labels != root.labels else Change()


def remove(fleet: Fleet, name: str) -> Change:
    """Remove a host that has no claims or cleanups. Where the root is Nova's, only what was reported goes."""
    providers = host.providers if (host := fleet.hosts.get(require_known_host(fleet, name))) else {}
    removed = {uuid for uuid, provider in providers.items() if provider.reported or name not in fleet.reports}
    if tenants := sorted(tenant.name for tenant in fleet.consumers_on(removed)):
        overflow = f" and {len(tenants) - _MAX_CLAIMS_NAMED} more" if len(tenants) > _MAX_CLAIMS_NAMED else ""
        named = ", ".join(tenants[:_MAX_CLAIMS_NAMED])
        raise InUse(f"Host {name!r} still has claims. Release {named}{overflow} first.")
    if cleanups := fleet.cleanups_on(removed):
        device = fleet.providers[cleanups[0].allocation.provider].device
        raise InUse(
            f"On host {name!r}, {device} is still {cleanups[0].state}. To give that up, run: "
            f"slotwise device restore {name} {device} --skip-cleaning"
        )
    staying = [provider for provider in providers.values() if provider.uuid not in removed]
    unreported = (
        replace(
            provider, parent=provider.root if provider.parent in removed else provider.parent
        ).with_management(machine=None, managed=False, agent=None)
        for provider in staying
    )
    return Change(
        providers=deleting(sorted(removed)) | by_uuid(unreported),
        reports=deleting([name] if name in fleet.reports else []),
    )


def _merge_report(
    fleet: Fleet, old_providers: Mapping[str, Provider], unoffered: Iterable[str], reported: list[Provider]
) -> Change:
    """Return the change that turns a host's providers into the reported ones.

    What is no longer reported is marked missing, and `derived_changes` drops it once nothing keeps it. A
    held device whose id the report gives to another device is missing too, as its claim does not own that.
    """
    is_first_report = not any(old.reported for old in old_providers.values())
    if not is_first_report and _is_repeated(reported, old_providers):
        return Change()
    predecessors = find_predecessors(reported, old_providers)
    still_there = {old.uuid for old in predecessors.values()}
    unoffered_ids = set(map(full_id, unoffered))
    overwritten = find_overwritten(fleet, old_providers, predecessors)
    merged = {
        new.uuid: with_earlier_faults(new, predecessors[new.uuid]) if new.uuid in predecessors else new
        for new in reported
    }
    for uuid, old in old_providers.items():
        if uuid in merged:
            is_displaced = is_another_device(old, merged[uuid]) and fleet.is_held(uuid)
            merged[uuid] = (
                as_missing(old, has_left=True) if is_displaced else _with_unreported_fields(merged[uuid], old)
            )
        elif uuid in still_there and overwritten and not (old.missing or fleet.is_held(uuid)):
            lost = overwritten.pop()  # It takes the id that the other card has given up.
            stand_in = replace(old, attributes=lost.attributes).with_faults(lost.faults)
            merged[uuid] = as_missing(stand_in, has_left=full_id(old.device or "") in unoffered_ids)
        elif uuid in still_there:  # Its faults have gone with it to its new id.
            merged[uuid] = as_missing(old.with_faults(()), has_left=True)
        elif old.reported:
            merged[uuid] = as_missing(old, has_left=full_id(old.device or "") in unoffered_ids)
    merged.update((device.uuid, device) for device in give_up_oldest(merged.values()))
    if is_first_report:
        root = merged[reported[0].root]
        merged[root.uuid] = as_first_reported(fleet, root)
    held_but_missing = [
        provider for provider in merged.values() if provider.missing and fleet.is_held(provider.uuid)
    ]
    _refuse_respelt_addresses(reported, held_but_missing)
    changed = tuple(provider for uuid, provider in merged.items() if provider != old_providers.get(uuid))
    refuse_taken_names(fleet, (provider for provider in changed if not provider.missing))
    return Change(providers=by_uuid(changed))


def _is_repeated(reported: list[Provider], old_providers: Mapping[str, Provider]) -> bool:
    """Return whether a host has just the reported providers, and no fault. That is true of most reports."""
    return len(reported) == len(old_providers) and all(
        (old := old_providers.get(new.uuid)) and not new.fault and _with_unreported_fields(new, old) == old
        for new in reported
    )


def _with_unreported_fields(new: Provider, old: Provider) -> Provider:
    """Carry over what operators and the ledger have set on a provider, which no report contains."""
    new = replace(
        new, labels=old.labels, aggregates=old.aggregates, cordon=old.cordon, kept_units=old.kept_units
    )
    if new.management == old.management:
        return new
    kept = old.management
    return new.with_management(agent=kept.agent, unconfirmed=kept.unconfirmed, dedicated_to=kept.dedicated_to)


def _refuse_respelt_addresses(reported: list[Provider], held_but_missing: list[Provider]) -> None:
    """Refuse a report that spells a held device's PCI address anew, as if it were another device."""
    ids_by_address = {pci_address(provider.device or ""): provider.device for provider in reported}
    for held in held_but_missing:
        address = pci_address(held.device or "")
        if address and (new_id := ids_by_address.get(address, held.device)) != held.device:
            raise InUse(f"Device {new_id!r} is held as {held.device!r}. Spell it so until it is released.")
