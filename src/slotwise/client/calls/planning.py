"""The methods of `Client` that ask what would fit, and change nothing."""

from collections.abc import Iterable, Mapping

from slotwise.client.calls.base import BaseClient, Document, Time, as_list, as_time_text
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.fixes import Fixes
from slotwise.model.requests import Request


class PlanningCalls(BaseClient):
    def capacity(self, request: Request | Document, *, at: Time | None = None) -> Capacity:
        """Return how many replicas of a request would fit now, or `at` a later time."""
        query = {"project": self.project, "at": at and as_time_text(at)}
        return self._transport.call(Capacity, "POST", "/v1/capacity", request, **query)

    def plan(
        self, requests: Iterable[Request | Document], *, without: Iterable[str] = (), at: Time | None = None
    ) -> PlanAnswer:
        """Return whether all the requests would fit together, were the claims named in `without` released.

        The answer is for now, or for the later time `at`.
        """
        body = {"requests": as_list(requests), "without": as_list(without)}
        query = {"project": self.project, "at": at and as_time_text(at)}
        return self._transport.call(PlanAnswer, "POST", "/v1/plan", body, **query)

    def fixes(self, request: Request | Document) -> Fixes:
        """Return the smallest changes after which a request would be granted."""
        return self._transport.call(Fixes, "POST", "/v1/fixes", request, project=self.project)

    def batch_fixes(self, claims: Mapping[str, Request | Document], *, release: Iterable[str] = ()) -> Fixes:
        """Return the smallest changes after which `commit` would succeed with these arguments."""
        body = {"claims": claims, "release": as_list(release)}
        return self._transport.call(Fixes, "POST", "/v1/batch/fixes", body, project=self.project)

    def export_fleet(self) -> bytes:
        """Return a copy of the fleet and its claims, as a file for `slotwise plan --fleet`."""
        return self._transport.send("GET", "/v1/fleet").content
