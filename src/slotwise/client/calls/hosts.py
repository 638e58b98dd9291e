"""The methods of `Client` that report, list, label and maintain hosts and their devices."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from slotwise.client.calls.base import BaseClient, Document, as_list, as_tuple, host_path
from slotwise.model.answers import DeviceStatus, HostStatus, Page
from slotwise.model.claim_changes import Relocation
from slotwise.model.claims import Claim
from slotwise.model.faults import OPERATOR_SOURCE, NewFault, SickDevice
from slotwise.model.hosts import Adoption, Cordon, Drain, Host, LabelChange, Restoration
from slotwise.model.requests import Attach, Where


class HostCalls(BaseClient):
    def report(self, host: Host | Document, *, forget_absent: bool = False) -> HostStatus:
        """Add a host, or replace its last report.

        A device that it no longer lists becomes missing. With `forget_absent` it goes, once nothing holds it.
        """
        name = host.name if isinstance(host, Host) else host.get("name")
        return self._transport.call(
            HostStatus, "PUT", host_path(name), host, forget_absent=forget_absent or None
        )

    def get_host(self, name: str) -> HostStatus:
        return self._transport.call(HostStatus, "GET", host_path(name))

    def hosts(
        self, *, resource_class: str | None = None, traits: Iterable[str] = (), where: Where | None = None
    ) -> Iterator[HostStatus]:
        """Iterate over the hosts that match every filter given."""
        query = _build_filter_query(resource_class, traits, where)
        return self._iterate_pages(Page[HostStatus], "/v1/hosts", query)

    def label_host(
        self,
        name: str,
        attributes: Mapping[str, str | None] | None = None,
        *,
        add_traits: Iterable[str] = (),
        remove_traits: Iterable[str] = (),
    ) -> HostStatus:
        """Set attributes and traits that survive a host's reports. An attribute set to None is removed."""
        change = LabelChange(dict(attributes or {}), as_tuple(add_traits), as_tuple(remove_traits))
        return self._transport.call(HostStatus, "PATCH", f"{host_path(name)}/labels", change)

    def remove_host(self, name: str) -> None:
        """Remove a host from the ledger. Raises `InUse` while anything on the host is held."""
        self._transport.send("DELETE", host_path(name))

    def devices(
        self,
        *,
        host: str | None = None,
        state: str | None = None,
        resource_class: str | None = None,
        traits: Iterable[str] = (),
        where: Where | None = None,
    ) -> Iterator[DeviceStatus]:
        """Iterate over the devices that match every filter given."""
        query = {"host": host, "state": state, **_build_filter_query(resource_class, traits, where)}
        return self._iterate_pages(Page[DeviceStatus], "/v1/devices", query)

    def cordon(self, host: str, *, device: str | None = None, reason: str | None = None) -> None:
        """Keep new claims off a host, or off one of its devices."""
        self._transport.send("PUT", f"{host_path(host)}/cordon", Cordon(device, reason))

    def uncordon(self, host: str, *, device: str | None = None) -> None:
        """Let new claims onto a host again, or onto one of its devices. This ends a window under way."""
        self._transport.send("DELETE", f"{host_path(host)}/cordon", query={"device": device})

    def dedicate(self, host: str, projects: Iterable[str]) -> None:
        """Set a host aside for these projects, in place of any that it had. No claim is ended."""
        self._transport.send("PUT", f"{host_path(host)}/dedication", {"projects": as_list(projects)})

    def undedicate(self, host: str) -> None:
        """Open a host to every project."""
        self._transport.send("DELETE", f"{host_path(host)}/dedication")

    def drain(self, host: str, *, device: str | None = None, reason: str | None = None) -> list[Relocation]:
        """Cordon a host or one of its devices, and return where its claims could go. No claim is moved."""
        path = f"{host_path(host)}/drain"
        return self._transport.call(list[Relocation], "POST", path, Cordon(device, reason))

    def drain_hosts(self, hosts: Iterable[str], *, reason: str | None = None) -> list[Relocation]:
        """Cordon several hosts, and return where all their claims could go together. No claim is moved."""
        return self._transport.call(list[Relocation], "POST", "/v1/drain", Drain(as_tuple(hosts), reason))

    def restore_device(
        self, host: str, device: str, *, skip_cleaning: bool = False, slots: Iterable[int] = ()
    ) -> None:
        """End the quarantine of a device, or only of these `slots` of it.

        The units are free once they have been cleaned again, or at once with `skip_cleaning`.
        """
        restoration = Restoration(device, skip_cleaning, as_tuple(slots))
        self._transport.send("POST", f"{host_path(host)}/quarantine/end", restoration)

    def set_fault(
        self,
        host: str,
        device: str,
        description: str,
        *,
        source: str = OPERATOR_SOURCE,
        remedy: str | None = None,
        force: bool = False,
    ) -> SickDevice:
        """Set a source's fault on a device, and return all that is then wrong with the device.

        A text replaces the source's last one only if that is ten minutes old, or with `force`.
        """
        fault = NewFault(device, description, source, remedy, force)
        return self._transport.call(SickDevice, "PUT", f"{host_path(host)}/faults", fault)

    def clear_fault(
        self, host: str, device: str, *, source: str = OPERATOR_SOURCE, force: bool = False
    ) -> SickDevice:
        """Clear a source's fault from a device, and return what is still wrong with the device.

        Raises `Refused` while the fault is held because it flaps, unless `force`.
        """
        path = f"{host_path(host)}/faults"
        return self._transport.call(
            SickDevice, "DELETE", path, device=device, source=source, force=force or None
        )

    def forget_missing(self, host: str, *, device: str | None = None) -> None:
        """Forget a host's missing devices, or one of them. Raises `InUse` while any of them is held."""
        self._transport.send("DELETE", f"{host_path(host)}/missing", query={"device": device})

    def adopt(
        self,
        host: str,
        *,
        name: str | None = None,
        devices: Iterable[str] = (),
        slots: Iterable[int] = (),
        attach: Attach = "vm",
    ) -> list[Claim]:
        """Turn a host's occupied units into claims: a claim for each unit, or with `name` one for all."""
        adoption = Adoption(name, as_tuple(devices), as_tuple(slots), attach)
        path = f"{host_path(host)}/adoption"
        return self._transport.call(list[Claim], "POST", path, adoption, project=self.project)


def _build_filter_query(
    resource_class: str | None, traits: Iterable[str], where: Where | None
) -> dict[str, Any]:
    """Return the query parameters that select hosts or devices, with `where` as words like `rack=r1`."""
    conditions = [f"{name}={value}" for name, values in (where or {}).items() for value in as_list(values)]
    return {"class": resource_class, "trait": as_list(traits), "where": conditions}
