"""The method of `Client` that reads usage."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from slotwise.client.calls.base import BaseClient, as_list
from slotwise.model.usage import Usage


class UsageCalls(BaseClient):
    def usage(
        self,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        by: Iterable[str] = ("project",),
        every: timedelta | None = None,
        resource_class: str | None = None,
    ) -> Usage:
        """Return the unit-hours from `start` to `end`, by default those of this month so far, in UTC.

        `by` has some of `project`, `claim`, `label`, `label:KEY`, `class`, `type` and `model`. With `every`,
        there are rows for each interval of that length. A client that names a project gets only its usage.
        """
        query = {
            "from": start and start.astimezone(UTC).isoformat(),
            "to": end and end.astimezone(UTC).isoformat(),
            "by": ",".join(as_list(by)) or None,
            "every": None if every is None else round(every.total_seconds()),
            "class": resource_class,
        }
        return self._transport.call(Usage, "GET", "/v1/usage", project=self.project, **query)
