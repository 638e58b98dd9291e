"""Keeps the network settings of a project's claims within its allowance.

An allowance also confines. A need that could get a NIC's VF, and leaves a setting out, is given one from the
allowance. Otherwise a project could leave its VLANs just by naming none.
"""

from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec.structs import asdict, replace

from slotwise.model.errors import Forbidden
from slotwise.model.id_ranges import parse_ranges
from slotwise.model.networks import (
    AUTO,
    UNTAGGED,
    Allowance,
    LinkLayer,
    Network,
    parse_address_range,
    settable_attribute,
)
from slotwise.model.quotas import Quota
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change
from slotwise.model.requests import Need, Request
from slotwise.solver.matching_offers import matching_origins
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

_NIC_VF_CLASS = "SRIOV_NET_VF"
_INFINIBAND_PCI_CLASSES = ("0207", "0c06")


def allowance_of(fleet: Fleet, project: str) -> Allowance | None:
    quota = fleet.quotas.get(project)
    return quota.allowance if quota else None


def set_allowance(fleet: Fleet, project: str, allowance: Allowance | None) -> Change:
    """Set or remove a project's allowance, which is stored with its quota. No claim changes."""
    if allowance_of(fleet, project) == allowance:
        return Change()
    quota = replace(fleet.quotas.get(project, Quota()), allowance=allowance)
    return Change(quotas={project: None if quota == Quota() else quota})


def admit_request(fleet: Fleet, project: str, request: Request) -> Request:
    """Return a new claim's request with the project's defaults. Raise `Forbidden` if it is not allowed."""
    if (allowance := allowance_of(fleet, project)) is None:
        return request
    _require_within(allowance, project, request)
    admitted = with_default_settings(fleet, project, request)
    if request.queue and _confines(allowance):
        _require_known_units(fleet.hosts, project, admitted)
    return admitted


def require_member_may_ask(fleet: Fleet, project: str, request: Request) -> None:
    """Refuse a member any network setting in a project that has no allowance.

    Once some project is confined to VLANs, an untagged VF is a setting too, since its tenant could tag its
    own frames and so join those.
    """
    if allowance_of(fleet, project) is not None:
        return
    _require_within(Allowance(), project, request)
    allowances = (quota.allowance for quota in fleet.quotas.values() if quota.allowance)
    if any(_default_network(allowance, "ethernet").vlan for allowance in allowances):
        for name, need in request.needs.items():
            if _find_link_layer(need, fleet.hosts) == "ethernet":
                raise Forbidden(
                    f"Need {name!r} could get an untagged VF, which reaches other projects' VLANs. An admin "
                    f"sets what project {project!r} may have, with `slotwise quotas allow`."
                )


def require_may_grow(fleet: Fleet, claim: Consumer, request: Request) -> None:
    """Refuse more replicas to a claim whose settings the project could not get now."""
    if allowance_of(fleet, claim.project) is None and claim.networking.had_allowance:
        _require_within(Allowance(), claim.project, request)
    if admit_request(fleet, claim.project, request) != request:
        raise Forbidden(
            f"Claim {claim.name!r} lacks network settings that the allowance of project {claim.project!r} "
            "now gives to every VF, so it cannot grow. Make a new claim."
        )


def with_default_settings(fleet: Fleet, project: str, request: Request) -> Request:
    """Fill in the settings that the request's needs of VFs leave out, from the project's allowance."""
    if (allowance := allowance_of(fleet, project)) is None:
        return request
    needs = {name: _with_defaults(need, allowance, fleet.hosts) for name, need in request.needs.items()}
    return replace(request, needs=needs)


def _with_defaults(need: Need, allowance: Allowance, index: HostIndex) -> Need:
    link_layer = need.network.link_layer if need.network else _find_link_layer(need, index)
    if link_layer is None:
        return need
    given = asdict(need.network or Network())
    network = replace(
        _default_network(allowance, link_layer),
        **{name: value for name, value in given.items() if value is not None},
    )
    if network != Network():
        return need.with_network(network)
    return _kept_to(need, link_layer, index) if _confines(allowance) else need


def _confines(allowance: Allowance) -> bool:
    return any(_default_network(allowance, link_layer) != Network() for link_layer in get_args(LinkLayer))


def _kept_to(need: Need, link_layer: LinkLayer, index: HostIndex) -> Need:
    """Keep a need that has no settings to its kind of VF. The queue or a move could give it the other."""

    def keep(choice: Need) -> Need:
        if choice.resource_class != _NIC_VF_CLASS and not any(_find_nics_with_vfs(choice, index)):
            return choice
        return replace(choice, where=choice.where | {settable_attribute(choice.resource_class): link_layer})

    return replace(keep(need), otherwise=tuple(map(keep, need.otherwise)))


def _require_known_units(index: HostIndex, project: str, request: Request) -> None:
    """Refuse to queue a need without settings for units that no host has yet, since those may be VFs."""
    for name, need in request.needs.items():
        for choice in (need, *need.otherwise):
            if need.network or not _is_general_class(choice.resource_class):
                continue
            if not any(matching_origins(host, choice) for host in _hosts_with_class(choice, index)):
                raise Forbidden(
                    f"Need {name!r} cannot wait for a {choice.resource_class} that no host has yet, which "
                    f"could be a VF outside the allowance of project {project!r}. Claim it once a host has "
                    "one, or give the need its `network`."
                )


def _default_network(allowance: Allowance, link_layer: LinkLayer) -> Network:
    if link_layer == "infiniband":
        return Network(guid=AUTO if allowance.guids else None)
    lowest_vlan = min(parse_ranges(allowance.vlans), default=UNTAGGED)
    return Network(
        mac=AUTO if allowance.macs else None,
        vlan=None if lowest_vlan == UNTAGGED else lowest_vlan,
        rate=allowance.max_rate,
    )


def _find_link_layer(need: Need, index: HostIndex) -> LinkLayer | None:
    """Return the link layer of the NICs' VFs that a need could get, or None if it is not for such VFs.

    It is Ethernet if the need could get both kinds, or is for VFs that no host has yet.
    """
    choices = (need, *need.otherwise)
    has_infiniband = False
    for choice in choices:
        for nic in _find_nics_with_vfs(choice, index):
            if not _is_infiniband(nic, choice.resource_class):
                return "ethernet"
            has_infiniband = True
    if has_infiniband:
        return "infiniband"
    return "ethernet" if any(choice.resource_class == _NIC_VF_CLASS for choice in choices) else None


def _find_nics_with_vfs(need: Need, index: HostIndex) -> Iterator[Provider]:
    """Yield the NICs whose VFs match a need, free or not. A config may give them a class of its own."""
    resource_class = need.resource_class
    if resource_class != _NIC_VF_CLASS and not _is_general_class(resource_class):
        return
    for host in _hosts_with_class(need, index):
        for position, offer_number in matching_origins(host, need):
            if offer_number is None:
                continue
            device = host.devices[position]
            is_part_of_nic = device.attributes.get("kind") == "nic" and not device.offers[offer_number].whole
            if is_part_of_nic or resource_class == _NIC_VF_CLASS:
                yield device.provider


def _is_general_class(resource_class: str) -> bool:
    """Return whether a config may give this class to any unit, and so to a NIC's VFs."""
    return resource_class == "PCI_DEVICE" or resource_class.startswith("CUSTOM_")


def _hosts_with_class(need: Need, index: HostIndex) -> Iterable[HostState]:
    return index.walk(index.facts.hosts((index_keys.OFFERS, need.resource_class), None))


def _is_infiniband(nic: Provider, resource_class: str) -> bool:
    if link_layer := nic.attributes.get(settable_attribute(resource_class)):
        return link_layer == "infiniband"
    return nic.attributes.get("pci_class") in _INFINIBAND_PCI_CLASSES


def _require_within(allowance: Allowance, project: str, request: Request) -> None:
    for name, need in request.needs.items():
        if need.network and (excess := next(_describe_excesses(need.network, allowance), None)):
            raise Forbidden(
                f"Need {name!r} asks for {excess}. An admin sets what project {project!r} may have, "
                "with `slotwise quotas allow`."
            )


def _describe_excesses(network: Network, allowance: Allowance) -> Iterator[str]:
    """Yield each setting that goes beyond an allowance, with what is allowed instead."""
    if network.vlan is not None and network.vlan not in parse_ranges(allowance.vlans):
        yield f"VLAN {network.vlan}, and is allowed {allowance.vlans or 'none'}"
    if network.trust and not allowance.trust:
        yield "a trusted VF, and is allowed none"
    if network.rate and network.rate > (allowance.max_rate or 0):
        allowed_rates = f"up to {allowance.max_rate}" if allowance.max_rate else "none"
        yield f"a rate of {network.rate} Mbit/s, and is allowed {allowed_rates}"
    allowed = allowance.addresses(network.address_kind)
    allowed_ranges = list(map(parse_address_range, allowed))
    for text in network.addresses:
        if not (allowed if text == AUTO else _is_covered(parse_address_range(text), allowed_ranges)):
            yield f"{network.address_kind.upper()} {text}, and is allowed {', '.join(allowed) or 'none'}"


def _is_covered(wanted: range, merged_ranges: list[range]) -> bool:
    return any(wanted[0] in allowed and wanted[-1] in allowed for allowed in merged_ranges)
