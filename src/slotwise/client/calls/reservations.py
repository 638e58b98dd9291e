"""The methods of `Client` that book room ahead of time: reservations and maintenance windows."""

from collections.abc import Iterable, Iterator
from uuid import UUID

from slotwise.client.calls.base import BaseClient, Document, Time, as_list, as_time_text, item_path
from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.model.answers import Page
from slotwise.model.requests import Request
from slotwise.model.reservations import ReservationStatus, WindowStatus


class ReservationCalls(BaseClient):
    def reserve(
        self, name: str, request: Request | Document, *, start: Time, until: Time | None = None
    ) -> ReservationStatus:
        """Book room for a request from `start` to `until`, or else for the request's `duration`.

        A time has its zone, or is like `+2h` from now. The same call again returns the same reservation.
        Raises `NameTaken`; or `NoFit`, `OverQuota` or `Undecided`, whose `earliest` is a start that would do.
        """
        body = {"request": request, "from": as_time_text(start), "until": until and as_time_text(until)}
        return self._transport.call(ReservationStatus, "PUT", _path(name), body, project=self.project)

    def reservation(self, name: str) -> ReservationStatus:
        return self._transport.call(ReservationStatus, "GET", _path(name), project=self.project)

    def reservations(self, *, all_projects: bool = False) -> Iterator[ReservationStatus]:
        """Iterate over the reservations of the client's project, or of all, by their starts."""
        query = {"project": self.project, "all_projects": all_projects}
        return self._iterate_pages(Page[ReservationStatus], "/v1/reservations", query)

    def cancel(self, name: str, *, uuid: str | UUID | None = None) -> None:
        """Cancel a reservation. The claims that draw on it go on to their ends, and those that wait go.

        With `uuid`, a newer reservation of the same name is left alone, and `WrongUuid` is raised.
        """
        # A uuid is always sent, so that a copy which arrives late cannot cancel a newer reservation.
        expected_uuid = read_name(Field(str(uuid or self.reservation(name).uuid), "uuid"))
        headers = {"If-Match": f'"{expected_uuid.lower()}"'}
        self._transport.send("DELETE", _path(name), None, {"project": self.project}, headers)

    def add_windows(
        self,
        hosts: Iterable[str],
        *,
        start: Time,
        until: Time,
        device: str | None = None,
        reason: str | None = None,
    ) -> list[WindowStatus]:
        """Close hosts, or one device of each, for a span of time. No claim is ended.

        It returns a window for each host, with the claims that would still be there.
        """
        times = {"from": as_time_text(start), "until": as_time_text(until)}
        body = {"hosts": as_list(hosts), "device": device, "reason": reason} | times
        return self._transport.call(list[WindowStatus], "POST", "/v1/windows", body)

    def windows(self, *, host: str | None = None) -> Iterator[WindowStatus]:
        """Iterate over the maintenance windows that are under way or to come, by their starts."""
        return self._iterate_pages(Page[WindowStatus], "/v1/windows", {"host": host})

    def remove_window(self, uuid: str | UUID) -> None:
        """Remove a maintenance window, or end it early."""
        self._transport.send("DELETE", item_path("windows", str(uuid)))


def _path(name: str) -> str:
    return item_path("reservations", name)
