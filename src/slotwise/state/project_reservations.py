"""Looks reservations up by their projects."""

from collections import Counter
from collections.abc import Mapping, Sequence

from slotwise.model.records.reservations import Reservation


class ProjectReservations:
    """Each project's reservations. Copies share a project's entries, so those are replaced, never altered."""

    def __init__(self) -> None:
        self._by_name: dict[str, dict[str, Reservation]] = {}
        self._usage: dict[str, Counter[str]] = {}

    def copy(self) -> "ProjectReservations":
        duplicate = ProjectReservations()
        duplicate._by_name, duplicate._usage = self._by_name.copy(), self._usage.copy()
        return duplicate

    def by_name(self, project: str) -> Mapping[str, Reservation]:
        return self._by_name.get(project, {})

    def total_usage(self, project: str) -> Counter[str] | None:
        """Return what a project's reservations count together, whatever their times, if it has any."""
        return self._usage.get(project)

    def update(self, removed: Sequence[Reservation], added: Sequence[Reservation]) -> None:
        projects = {reservation.project for reservation in (*removed, *added)}
        by_name = {project: dict(self._by_name.pop(project, {})) for project in projects}
        usage = {project: Counter(self._usage.pop(project, None)) for project in projects}
        for reservation in removed:
            del by_name[reservation.project][reservation.name]
            usage[reservation.project].subtract(reservation.room.usage)
        for reservation in added:
            by_name[reservation.project][reservation.name] = reservation
            usage[reservation.project].update(reservation.room.usage)
        for project in filter(by_name.get, projects):
            self._by_name[project], self._usage[project] = by_name[project], +usage[project]
