"""`Client`, the typed Python client of the native API. Its methods are in `calls`, by subject."""

from slotwise.client.calls.administration import AdministrationCalls
from slotwise.client.calls.claims import ClaimCalls
from slotwise.client.calls.fabric_domains import FabricDomainCalls
from slotwise.client.calls.fabrics import FabricCalls
from slotwise.client.calls.history import HistoryCalls
from slotwise.client.calls.hosts import HostCalls
from slotwise.client.calls.planning import PlanningCalls
from slotwise.client.calls.reservations import ReservationCalls
from slotwise.client.calls.usage import UsageCalls


class Client(
    ClaimCalls,
    ReservationCalls,
    PlanningCalls,
    HostCalls,
    FabricCalls,
    FabricDomainCalls,
    HistoryCalls,
    UsageCalls,
    AdministrationCalls,
):
    """A client of one ledger. Refusals and failures are raised as subclasses of `SlotwiseError`.

    `url` and `token` default to SLOTWISE_URL and SLOTWISE_TOKEN, and then to the server that this user
    runs on this machine. `url` may list several servers, with commas. HTTPS trusts `ca_file`, or
    SLOTWISE_CA_FILE, or else the system's authorities. `project` defaults to the token's, or `default`.

    Wherever a `Request` or `Host` is taken, a mapping of the same shape will do. A call that is given a
    claim's `etag` raises `Changed` if the claim no longer has it.
    """
