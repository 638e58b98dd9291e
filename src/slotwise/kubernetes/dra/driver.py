"""The DRA driver, which merges the kubelet's claims and the ledger's orders into orders for the agent."""

import secrets
import threading
import time
from collections.abc import Callable, Sequence

import structlog
from msgspec.structs import replace

from slotwise.agent.order_sources import OrderSource
from slotwise.kubernetes.api_client import ApiServerClient
from slotwise.kubernetes.api_types import DRIVER_NAME, DraClaim
from slotwise.kubernetes.dra.admission import admit_claim
from slotwise.kubernetes.dra.checkpoint import (
    Checkpoint,
    ClaimReference,
    HeldUnit,
    build_ledger_report,
    devices_to_publish,
    merge_orders,
    with_claim_released,
    with_device_restored,
    with_outcomes,
    with_ownership,
)
from slotwise.kubernetes.dra.checkpoint_file import DriverFiles
from slotwise.kubernetes.dra.device_metadata import build_metadata
from slotwise.kubernetes.dra.ledger_sync import LedgerSync
from slotwise.kubernetes.dra.metadata_files import MetadataFiles
from slotwise.kubernetes.dra.publisher import SlicePublisher
from slotwise.kubernetes.dra.unit_health import HealthSnapshot, find_unit_faults
from slotwise.kubernetes.retry_loop import RetryLoop
from slotwise.kubernetes.topology.zones import ResourcesByZone
from slotwise.model.errors import NotFound, NotReady, NotYet, Refused, Unavailable
from slotwise.model.hosts import Host
from slotwise.model.orders import Orders, Outcome, UnitKey, with_ledger_faults

# A pod's end waits this long for its units to be cleaned. After that, they are withdrawn instead.
_CLEANING_WAIT_SECONDS = 10
_SWEEP_INTERVAL_SECONDS = 300
_NO_OUTCOME_YET = "the agent has not looked at it yet. If that lasts, see its log"

_log = structlog.get_logger()


class DraDriver:
    """The agent's order source on a Kubernetes node.

    The kubelet's calls, `prepare` and `unprepare`, only change the checkpoint. They then wait until the
    agent's rounds have carried the change out. One condition guards the state that those threads share.
    """

    def __init__(
        self,
        node_name: str,
        cluster: ApiServerClient,
        files: DriverFiles,
        metadata_files: MetadataFiles,
        ledger: OrderSource | None,
    ) -> None:
        self._node_name, self._cluster, self._files = node_name, cluster, files
        self._metadata_files = metadata_files
        self._checkpoint = files.read_checkpoint()
        self._state_changed = threading.Condition()
        self._wake_agent: Callable[[], object] = lambda: None
        self._host: Host | None = None
        self._host_observed_at = 0.0
        self._zones: ResourcesByZone = {}
        self._outcomes: dict[UnitKey, Outcome] = {}
        self._ledger_orders = Orders()  # The agent's present round is under these.
        self._gone_at_last_sweep: set[ClaimReference] = set()
        self.ledger_sync = LedgerSync(ledger, lambda: self._wake_agent()) if ledger else None
        self.publisher = SlicePublisher(cluster, node_name, self.notify_waiters)
        self.loops = [self.publisher.loop, RetryLoop("sweeping up claims", self._release_gone_claims)]

    def fetch_orders(self, host: str) -> Orders:
        with self._state_changed:
            self._ledger_orders = self.ledger_sync.orders if self.ledger_sync else Orders()
            return merge_orders(self._checkpoint, self._host, self._ledger_orders)

    def report_round(self, host: Host, orders: Orders, outcomes: Sequence[Outcome]) -> Orders:
        """Take in a round's outcomes, pass the round on to the ledger, and return the current orders."""
        with self._state_changed:
            self._outcomes = {outcome.key: outcome for outcome in outcomes}
            checkpoint = with_outcomes(self._checkpoint, self._outcomes)
            for restoration in self._files.take_restorations():
                checkpoint = with_device_restored(
                    checkpoint, restoration.device, skip_cleaning=restoration.skip_cleaning
                )
            self._host, self._host_observed_at = host, time.time()
            # What the config has taken back is given up on disk before the ledger may offer it.
            self._commit(with_ownership(checkpoint, host, self._ledger_orders, is_agreed=False))
            ledger_orders, is_agreed = Orders(), True
            if self.ledger_sync:
                numa_nodes = tuple(replace(node, zone=self._zones.get(node.id, ())) for node in host.numa)
                report = replace(build_ledger_report(self._checkpoint, host), numa=numa_nodes)
                ledger_orders, is_agreed = self.ledger_sync.submit_round(
                    report, self._ledger_orders, outcomes
                )
            else:
                self._files.require_no_ledger()
            self._commit(with_ownership(self._checkpoint, host, ledger_orders, is_agreed=is_agreed))
            return merge_orders(self._checkpoint, host, ledger_orders)

    def watch(self, host: Callable[[], str], wake: Callable[[], object], stop: threading.Event) -> None:
        self._wake_agent = wake
        wake()
        if self.ledger_sync:
            self.ledger_sync.watch(host, stop)

    def set_zones(self, zones: ResourcesByZone) -> None:
        """Put the topology exporter's latest zones into the reports to the ledger."""
        if self.ledger_sync and zones != self._zones:
            self._zones = zones
            self._wake_agent()

    def prepare(self, reference: ClaimReference, deadline: float) -> list[HeldUnit]:
        """Return a claim's units once they are prepared, or raise `NotReady` at the monotonic `deadline`.

        A claim that is in the checkpoint needs no API server, so its pods survive a reboot without one.
        """
        try:
            claim = self._fetch_claim(reference)
        except Unavailable:
            if not self._checkpoint.claim_holds(reference.uid, "held"):
                raise
            claim = None
        with self._state_changed:
            if claim and self._holds_stale_units(reference, claim):
                self._commit(with_claim_released(self._checkpoint, reference.uid, lingers=True))
            while True:
                try:
                    return self._require_prepared(reference, claim)
                except NotYet as error:
                    if not self._state_changed.wait(deadline - time.monotonic()):
                        raise NotReady(error.detail) from None

    def unprepare(self, reference: ClaimReference, deadline: float) -> None:
        """Release a claim's units, and wait until each is clean or has been withdrawn from the slices.

        Once this returns, kube-scheduler may give any unit that is still published to another claim.
        """

        def unclean_holds() -> list[HeldUnit]:
            return self._checkpoint.claim_holds(reference.uid, "cleaning", "quarantined")

        def are_all_withdrawn() -> bool:
            orders = (hold.order for hold in unclean_holds())
            return all(self.publisher.has_withdrawn(order.unit.device, order.footprint) for order in orders)

        with self._state_changed:
            self._commit(with_claim_released(self._checkpoint, reference.uid))
            cleaning_seconds = min(_CLEANING_WAIT_SECONDS, (deadline - time.monotonic()) / 2)
            self._state_changed.wait_for(
                lambda: all(hold.lingers for hold in unclean_holds()), cleaning_seconds
            )
            self._commit(with_claim_released(self._checkpoint, reference.uid, lingers=True))
            if not self._state_changed.wait_for(are_all_withdrawn, deadline - time.monotonic()):
                raise NotReady("its devices are not clean, and could not be withdrawn yet")

    def read_health(self) -> HealthSnapshot:
        """Return the health of the held units. It names none until the agent has seen the machine."""
        with self._state_changed:
            host = self._host and with_ledger_faults(self._host, self._ledger_orders)
            faults = find_unit_faults(self._checkpoint, host) if host else {}
            return HealthSnapshot(faults, self._host_observed_at)

    def wait_for_health_change(
        self, previous: HealthSnapshot, seconds: float, is_wanted: Callable[[], bool]
    ) -> HealthSnapshot:
        """Return the health once its faults change, `seconds` have passed, or it `is_wanted` no longer."""
        with self._state_changed:
            self._state_changed.wait_for(
                lambda: self.read_health().faults != previous.faults or not is_wanted(), seconds
            )
            return self.read_health()

    def notify_waiters(self) -> None:
        """Have each call that is waiting check its condition again."""
        with self._state_changed:
            self._state_changed.notify_all()

    def _require_prepared(self, reference: ClaimReference, claim: DraClaim | None) -> list[HeldUnit]:
        """Admit the claim if it is new, and return its units. Raise `NotYet` until all are prepared."""
        if self._host is None:
            raise NotYet("the agent has not seen this machine yet")
        if claim and not self._checkpoint.claim_holds(reference.uid, "held"):
            grant = secrets.token_hex(8)
            self._commit(admit_claim(self._checkpoint, self._host, self._node_name, claim, grant))
        holds = self._checkpoint.claim_holds(reference.uid, "held")
        if not holds:
            raise Refused("it has no device of this driver")
        for hold in holds:
            unit = hold.order.unit
            outcome = self._outcomes.get(unit.key)
            if outcome is None or outcome.result == "waiting":
                raise NotYet(f"{unit.device}: {outcome.reason if outcome else _NO_OUTCOME_YET}")
            if outcome.result != "done":
                raise Refused(f"{unit.device} cannot be prepared: {outcome.reason}")
            if hold.is_for_vm and self._metadata_files.problem:
                raise NotYet(self._metadata_files.problem)
        return holds

    def _holds_stale_units(self, reference: ClaimReference, claim: DraClaim) -> bool:
        """Return whether the claim holds other units than it is allocated, as when it was allocated again."""
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        allocated_names = {
            result.device
            for result in results
            if (result.driver, result.pool) == (DRIVER_NAME, self._node_name)
        }
        held_names = {hold.name for hold in self._checkpoint.claim_holds(reference.uid, "held")}
        return bool(held_names) and held_names != allocated_names

    def _fetch_claim(self, reference: ClaimReference) -> DraClaim:
        claim = self._cluster.get(DraClaim, reference.name, reference.namespace)
        if claim.metadata.uid != reference.uid:
            raise NotFound(f"{reference} has been replaced by another claim of that name")
        return claim

    def _is_gone(self, reference: ClaimReference) -> bool:
        """Return whether the cluster no longer has the claim with the units that it holds here."""
        try:
            return self._holds_stale_units(reference, self._fetch_claim(reference))
        except NotFound:
            return True

    def _release_gone_claims(self) -> float:
        """Release the claims that two sweeps in a row find gone, and return the seconds until the next sweep.

        A kubelet that has lost its state never unprepares them.
        """
        holding_claims = {hold.claim for hold in self._checkpoint.holds if hold.state == "held"}
        gone_claims = set(filter(self._is_gone, holding_claims))
        with self._state_changed:
            for claim in gone_claims & self._gone_at_last_sweep:
                _log.warning(f"releasing the devices of {claim}, which has gone without the kubelet's word")
                self._commit(with_claim_released(self._checkpoint, claim.uid, lingers=True))
        self._gone_at_last_sweep = gone_claims
        return _SWEEP_INTERVAL_SECONDS

    def _commit(self, checkpoint: Checkpoint) -> None:
        """Store the checkpoint, and then bring all that follows from it up to date."""
        if checkpoint != self._checkpoint:
            self._files.write_checkpoint(checkpoint)
            self._checkpoint = checkpoint
            self._wake_agent()
        if self._host:
            self.publisher.set_devices(devices_to_publish(checkpoint, self._host))
            if self._host.managed:
                self._metadata_files.write(build_metadata(checkpoint, self._host, self._node_name))
        self._state_changed.notify_all()
