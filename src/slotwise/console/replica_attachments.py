"""Gathers what a claim's page says about attaching one replica."""

import shlex
from contextlib import suppress
from typing import NamedTuple

import msgspec

from slotwise.attach.attachments import attachment
from slotwise.model.claims import Claim, Replica
from slotwise.model.domains import DomainOptions
from slotwise.model.errors import NotReady, Refused
from slotwise.state.fleet import Fleet
from slotwise.views.documents import host_view_by_name
from slotwise.views.domains import domain_view


class AttachmentPanel(NamedTuple):
    """The `texts` that attach a replica, by title, and the `notes` on its units that `attach` prints."""

    texts: dict[str, str]
    notes: tuple[str, ...]


def attachment_panel(fleet: Fleet, claim: Claim, replica: Replica) -> AttachmentPanel:
    try:
        attached = attachment(claim, replica.id, lambda host: host_view_by_name(fleet, host))
    except NotReady:
        return AttachmentPanel({}, ("It is not prepared yet, so it cannot be attached.",))
    cdi_spec = (
        msgspec.json.format(msgspec.json.encode(attached.cdi), indent=2).decode() if attached.cdi else None
    )
    is_for_container = claim.request is not None and claim.request.attach == "container"
    texts: dict[str, str | None] = {}
    with suppress(Refused):  # A container's claim makes no VM, nor does one that lacks a unit.
        domain = domain_view(fleet, claim, DomainOptions(replica.id))
        texts = {"libvirt domain": domain.xml, "QEMU machine": shlex.join(domain.qemu)}
    texts |= {
        "libvirt XML": attached.libvirt,
        "QEMU arguments": shlex.join(attached.qemu),
        "CDI device": attached.cdi_device,
        "CDI spec": cdi_spec,
        "Why there is no CDI spec": attached.cdi_problem if is_for_container else None,
    }
    return AttachmentPanel({title: text.strip() for title, text in texts.items() if text}, attached.notes)
