"""The method of `Client` that lists the domains of the fabric."""

from collections.abc import Iterable, Iterator

from slotwise.client.calls.base import BaseClient, as_list
from slotwise.model.answers import Page
from slotwise.model.fabric_domains import DomainStatus


class FabricDomainCalls(BaseClient):
    def fabric_domains(
        self, within: Iterable[str] = (), *, depth: int | None = None
    ) -> Iterator[DomainStatus]:
        """Iterate over the fleet, or the domain whose path is `within`, and then over the domains in it.

        Each comes before its own. With `depth`, the list goes only so many levels down.
        """
        query = {"within": as_list(within), "depth": depth}
        return self._iterate_pages(Page[DomainStatus], "/v1/fabric/domains", query)
