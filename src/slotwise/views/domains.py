"""Gathers from the ledger what makes a replica into a whole VM."""

from slotwise.attach.attachments import find_replica
from slotwise.attach.domain.domains import build_domain
from slotwise.model.claims import Claim
from slotwise.model.domains import Domain, DomainOptions
from slotwise.state.fleet import Fleet
from slotwise.views.documents import host_view_by_name


def domain_view(fleet: Fleet, claim: Claim, options: DomainOptions) -> Domain:
    replica = find_replica(claim, options.replica)
    attributes_by_device = {
        device.provider.device or device.provider.name: device.attributes
        for device in fleet.hosts[replica.host].devices
    }
    return build_domain(claim, replica, host_view_by_name(fleet, replica.host), attributes_by_device, options)
