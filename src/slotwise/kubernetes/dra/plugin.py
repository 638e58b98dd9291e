"""The kubelet plugin: the two sockets through which the kubelet finds the driver and calls it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import structlog

from slotwise.kubernetes.api_types import DRIVER_NAME
from slotwise.kubernetes.dra.checkpoint import ClaimReference
from slotwise.kubernetes.dra.driver import DraDriver
from slotwise.kubernetes.dra.health_service import HEALTH_SERVICE_NAMES, HealthService
from slotwise.kubernetes.protocols import dra_pb2, dra_pb2_grpc, registration_pb2, registration_pb2_grpc
from slotwise.kubernetes.retry_loop import RetryLoop
from slotwise.model.errors import NotFound, Refused, SlotwiseError

_MAX_CONCURRENT_CALLS = 64
_LONGEST_CALL_SECONDS = 40  # The kubelet gives up after 45 seconds, and calls again.
_SOCKET_CHECK_SECONDS = 2

_log = structlog.get_logger()


def plugin_folder(kubelet_folder: Path) -> Path:
    """Return the driver's own folder within the kubelet's."""
    return kubelet_folder.absolute() / "plugins" / DRIVER_NAME


class KubeletPlugin:
    """Keeps the driver's gRPC server running on its sockets, where a new kubelet finds it by itself.

    `kubelet_folder` must be at the path that it has on the host.
    """

    def __init__(self, kubelet_folder: Path, node_name: str, driver: DraDriver) -> None:
        self._dra_socket = plugin_folder(kubelet_folder) / "dra.sock"
        self._registration_socket = kubelet_folder.absolute() / "plugins_registry" / f"{DRIVER_NAME}-reg.sock"
        self._dra_service = _DraService(node_name, driver)
        self._health_service = HealthService(node_name, driver)
        self._registration_service = _RegistrationService(self._dra_socket, self._record_refusal)
        self._server: grpc.Server | None = None
        self._refusal: str | None = None
        self.loop = RetryLoop("serving the kubelet", self._keep_serving)

    def _record_refusal(self, reason: str) -> None:
        self._refusal = reason

    def _keep_serving(self) -> float:
        """Start the server anew if a socket is gone, and return the seconds until the next check."""
        if refusal := self._refusal:
            self._refusal = None
            self._registration_socket.unlink(missing_ok=True)  # The kubelet tries again when it reappears.
            raise Refused(f"the kubelet refused the driver: {refusal}")
        if not (self._server and self._dra_socket.exists() and self._registration_socket.exists()):
            self._restart_server()
        return _SOCKET_CHECK_SECONDS

    def _restart_server(self) -> None:
        registry_folder = self._registration_socket.parent
        if not registry_folder.is_dir():
            raise NotFound(f"there is no {registry_folder}. Start the kubelet, or give --kubelet-dir.")
        if self._server:
            self._server.stop(None).wait()
            self._server = None
        self._dra_socket.parent.mkdir(0o750, parents=True, exist_ok=True)
        threads = ThreadPoolExecutor(_MAX_CONCURRENT_CALLS)
        server = grpc.server(threads, maximum_concurrent_rpcs=_MAX_CONCURRENT_CALLS)
        registration_pb2_grpc.add_RegistrationServicer_to_server(self._registration_service, server)
        dra_pb2_grpc.add_DRAPluginServicer_to_server(self._dra_service, server)
        self._health_service.add_to_server(server)
        for socket in (self._dra_socket, self._registration_socket):
            server.add_insecure_port(f"unix:{socket}")
        server.start()
        self._server = server


class _RegistrationService(registration_pb2_grpc.RegistrationServicer):
    """Tells the kubelet where the driver is, and passes the reason to `on_refused` if it is refused."""

    def __init__(self, dra_socket: Path, on_refused: Callable[[str], None]) -> None:
        self._dra_socket, self._on_refused = dra_socket, on_refused

    def GetInfo(
        self, request: registration_pb2.InfoRequest, context: grpc.ServicerContext
    ) -> registration_pb2.PluginInfo:
        return registration_pb2.PluginInfo(
            type="DRAPlugin",
            name=DRIVER_NAME,
            endpoint=str(self._dra_socket),
            supported_versions=["v1.DRAPlugin", *HEALTH_SERVICE_NAMES],
        )

    def NotifyRegistrationStatus(
        self, request: registration_pb2.RegistrationStatus, context: grpc.ServicerContext
    ) -> registration_pb2.RegistrationStatusResponse:
        if request.plugin_registered:
            _log.info("registered with the kubelet")
        else:
            self._on_refused(request.error)
        return registration_pb2.RegistrationStatusResponse()


class _DraService(dra_pb2_grpc.DRAPluginServicer):
    """Passes each claim of a call to the driver. One claim's error does not fail the others."""

    def __init__(self, node_name: str, driver: DraDriver) -> None:
        self._node_name, self._driver = node_name, driver

    def NodePrepareResources(
        self, request: dra_pb2.NodePrepareResourcesRequest, context: grpc.ServicerContext
    ) -> dra_pb2.NodePrepareResourcesResponse:
        reply, deadline = dra_pb2.NodePrepareResourcesResponse(), _reply_deadline(context)
        for claim in map(_to_reference, request.claims):
            result = reply.claims[claim.uid]
            with _recording_outcome("prepare", claim, result):
                for hold in self._driver.prepare(claim, deadline):
                    result.devices.add(
                        request_names=[hold.order.request],
                        pool_name=self._node_name,
                        device_name=hold.name,
                        cdi_device_ids=hold.cdi_devices,
                    )
        return reply

    def NodeUnprepareResources(
        self, request: dra_pb2.NodeUnprepareResourcesRequest, context: grpc.ServicerContext
    ) -> dra_pb2.NodeUnprepareResourcesResponse:
        reply, deadline = dra_pb2.NodeUnprepareResourcesResponse(), _reply_deadline(context)
        for claim in map(_to_reference, request.claims):
            result = reply.claims[claim.uid]  # This adds the entry, which a success needs too.
            with _recording_outcome("unprepare", claim, result):
                self._driver.unprepare(claim, deadline)
        return reply


def _to_reference(claim: dra_pb2.Claim) -> ClaimReference:
    return ClaimReference(claim.uid, claim.namespace, claim.name)


def _reply_deadline(context: grpc.ServicerContext) -> float:
    """Return a time before the kubelet's deadline, so that the pod's events can say what is awaited."""
    return time.monotonic() + min(0.9 * context.time_remaining(), _LONGEST_CALL_SECONDS)


@contextmanager
def _recording_outcome(
    verb: str,
    claim: ClaimReference,
    result: dra_pb2.NodePrepareResourceResponse | dra_pb2.NodeUnprepareResourceResponse,
) -> Iterator[None]:
    """Log how the block ends, and put its error into the claim's `result` instead of raising it."""
    try:
        yield
    except SlotwiseError as error:
        result.error = error.detail
        _log.warning(f"cannot {verb} {claim}: {error.detail}")
    else:
        _log.info(f"{verb}d {claim}")
