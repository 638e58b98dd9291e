"""Carries out the operations of libvirt's QEMU hook, for a domain that names a claim or has its devices.

libvirt waits for the hook while it holds the domain's lock, so nothing here may call libvirt.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from slotwise.agent.libvirt import decisions, shutoff_reasons
from slotwise.agent.libvirt.domains import ClaimedDomain, DevicesByReplica
from slotwise.agent.libvirt.replica_locks import ReplicaLock
from slotwise.client.agent_client import AgentClient
from slotwise.model.errors import NotFound, NotReady, Refused, SlotwiseError, Unavailable

# The claim may be released while QEMU takes its memory, before it opens the devices. So it is checked again
# once they are open, from when the agent will not take them back.
START_OPERATIONS = ("prepare", "started")
_PAUSE_SECONDS = 1


def check_claimed_devices(devices_by_replica: DevicesByReplica, host: str, wait_seconds: float) -> None:
    """Raise an error unless each replica is ready on this host, and holds the devices that name it.

    This takes no lock. Domains may share out a replica's devices, and libvirt gives each to only one.
    """
    for attempt in _build_retrying(wait_seconds):
        with attempt, closing(AgentClient(None)) as client:
            for (claim_uuid, replica_id), devices in devices_by_replica.items():
                try:
                    replica = client.replica(host, claim_uuid, replica_id)
                except NotFound as error:
                    raise Refused(
                        f"The domain has {', '.join(sorted(devices))} from a claim that is not here. "
                        f"{error.detail} Claim again, and replace that claim's <hostdev> elements with those "
                        "from: slotwise attach CLAIM"
                    ) from None
                if refusal := decisions.why_not_take(devices, replica):
                    raise refusal


class DomainHook:
    """The hook for a whole domain. It waits up to `wait_seconds` for a server and for a ready claim.

    The host's name comes from the agent's config, which is read only by the steps that ask a server.
    """

    def __init__(
        self, root: Path, domain: ClaimedDomain, read_host_name: Callable[[], str], wait_seconds: float
    ) -> None:
        self._root, self._domain, self._read_host_name = root, domain, read_host_name
        self._lock = ReplicaLock(root, domain)
        self._retrying = _build_retrying(wait_seconds)

    def run(self, operation: str, shutoff_reason: str | None) -> None:
        """Carry out an operation. An error from `prepare` or `started` makes libvirt end the domain."""
        match operation:
            case _ if operation in START_OPERATIONS:
                self._lock.acquire()
                self._retrying(self._check_replica)
            case "reconnect":  # The domain may be older than the hook.
                with suppress(Refused):
                    self._lock.acquire()
            case "release" if self._lock.is_held:
                try:
                    self._end(shutoff_reason)
                finally:
                    self._lock.release()

    def _check_replica(self) -> None:
        claim = self._domain.claim
        with closing(AgentClient(None)) as client:
            try:
                replica = client.replica(self._read_host_name(), claim.uuid, claim.replica)
            except NotFound as error:
                raise Refused(
                    f"The domain's claim {claim.name!r} is not here. {error.detail} "
                    "Claim again, and update the domain with: slotwise attach CLAIM --into FILE"
                ) from None
        if refusal := decisions.why_not_start(self._domain, replica):
            raise refusal
        self._lock.acquire_cpus(decisions.held_cpus(replica))

    def _end(self, shutoff_reason: str | None) -> None:
        claim = self._domain.claim
        reason = shutoff_reason or shutoff_reasons.read_shutoff_reason(
            self._root, self._domain.name, self._lock.acquired_at_ns
        )
        try:
            if decisions.ends_claim(self._domain, reason):
                self._retrying(self._release_replica)
            elif claim.release_on_shutdown and reason == shutoff_reasons.UNKNOWN:
                raise Refused("libvirt does not say why the domain stopped.")
        except SlotwiseError as error:
            raise type(error)(
                f"Claim {claim.name!r} of project {claim.project!r} may still be held. {error.detail} "
                "If the domain has ended for good, release or resize the claim yourself."
            ) from None

    def _release_replica(self) -> None:
        claim, host = self._domain.claim, self._read_host_name()
        with closing(AgentClient(None)) as client, suppress(NotFound):  # Its owner has released it.
            replica = client.replica(host, claim.uuid, claim.replica)
            if refusal := decisions.why_not_release(self._domain, replica):
                raise refusal
            client.release_replica(host, claim.uuid, claim.replica)


def _build_retrying(wait_seconds: float) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type((Unavailable, NotReady)),
        stop=stop_after_delay(wait_seconds),
        wait=wait_fixed(_PAUSE_SECONDS),
        reraise=True,
    )
