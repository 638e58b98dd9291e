"""Holds the commands that run on a Kubernetes node."""

import os
import re
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from slotwise.cli.commands.daemons import Interval, LogFormat, log_to_stderr, make_report_check
from slotwise.cli.commands.machine import MachineOptions, MachineRoot
from slotwise.cli.options import load_document
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.model.errors import BadInput, NotFound, requiring_extra

if TYPE_CHECKING:
    from slotwise.agent.config import AgentConfig
    from slotwise.kubernetes.probes import ProbedJob
    from slotwise.kubernetes.retry_loop import RetryLoop
    from slotwise.kubernetes.topology.settings import ExporterSettings

_KUBELET_FOLDER = Path("/var/lib/kubelet")
_NFD_KUBELET_FOLDER = Path("/host-var/lib/kubelet")  # The pod of nfd-topology-updater mounts it here.
_NFD_CONFIG = Path("/etc/kubernetes/node-feature-discovery/nfd-topology-updater.conf")
_KLOG_SWITCHES = "add_dir_header|alsologtostderr|logtostderr|one_output|skip_headers|skip_log_headers"
_KLOG_VALUE_FLAGS = "log_backtrace_at|log_dir|log_file|log_file_max_size|stderrthreshold|v|vmodule"

app = App(name="kubernetes", help="Run on a Kubernetes node: the DRA driver and the topology exporter.")


@Parameter(name="*", group="Node")
@dataclass(frozen=True, kw_only=True)
class NodeOptions:
    node_name: Annotated[str, Parameter(env_var="NODE_NAME")]
    """This machine's Node."""
    kubeconfig: Path | None = None
    """Default: the pod's service account, or $KUBECONFIG"""
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8080
    """Of /healthz, /readyz and /metrics. 0 picks a free one. Default: 8080"""
    bind: str | None = None
    """Their address. Default: all in a pod, and 127.0.0.1 elsewhere"""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", self.node_name):
            raise BadInput(f"{self.node_name!r} is no Node's name. `kubectl get nodes` lists them.")

    def start_chores(self, chores: "Sequence[RetryLoop]", required: "Sequence[ProbedJob]") -> None:
        """Serve the probes, and start the chores. The pod is ready while no `required` job is in trouble."""
        import structlog

        from slotwise.kubernetes.probes import serve_probes

        address = self.bind or ("0.0.0.0" if "KUBERNETES_SERVICE_HOST" in os.environ else "127.0.0.1")
        optional = [chore for chore in chores if chore not in required]
        port = serve_probes(address, self.port, required, optional)
        structlog.get_logger().info("serving probes", address=address, port=port)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        for chore in chores:
            chore.start()


@Parameter(name="*", group="Topology")
@dataclass(frozen=True, kw_only=True)
class TopologyOptions:
    sleep_interval: Annotated[str, Parameter(allow_leading_hyphen=True)] = "60s"
    """Between scans, when no event prompts one. 0 means never. Default: 60s"""
    kubelet_state_dir: str | None = None
    """Scan when the kubelet's state files there change. Empty: do not. Default: the kubelet's folder"""
    podresources_socket: Path | None = None
    """Default: pod-resources/kubelet.sock in the kubelet's folder"""
    kubelet_config_uri: str | None = None
    """https: or file:. Default: https://$NODE_ADDRESS:10250/configz"""
    kubelet_port: int = 10250
    """Another port for that default."""
    api_auth_token_file: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
    """The token for that URI. Default: the pod's"""
    kubelet_ca_file: Path | None = None
    """Trust only this issuer of the kubelet's certificate. Default: the cluster's, or the next flag"""
    kubelet_certificate: Path | None = None
    """The kubelet's own, if it signed that itself. Default: pki/kubelet.crt in the kubelet's folder"""
    watch_namespace: str = "*"
    """Count only this namespace's pods. Default: all"""
    pods_fingerprint: bool = True
    """=false leaves out the fingerprint of the node's pods."""

    def settings(self, node: str, root: Path, kubelet_folder: Path) -> "ExporterSettings":
        """Return the exporter's settings, with the defaults that follow from the kubelet's folder."""
        from slotwise.kubernetes.topology.settings import ExporterSettings, read_interval

        address = os.environ.get("NODE_ADDRESS", "")
        uri_host = f"[{address}]" if ":" in address else address
        uri = self.kubelet_config_uri or f"https://{uri_host}:{self.kubelet_port}/configz"
        if not (uri.startswith(("https:", "file:")) and (self.kubelet_config_uri or address)):
            raise BadInput("Set NODE_ADDRESS, or give --kubelet-config-uri as https://… or file:///…")
        state_folder = str(kubelet_folder) if self.kubelet_state_dir is None else self.kubelet_state_dir
        return ExporterSettings(
            node_name=node,
            root=root,
            socket=self.podresources_socket or kubelet_folder / "pod-resources/kubelet.sock",
            state_folder=Path(state_folder) if state_folder else None,
            config_uri=uri,
            token_file=self.api_auth_token_file,
            certificate=self.kubelet_certificate or kubelet_folder / "pki/kubelet.crt",
            ca_file=self.kubelet_ca_file,
            interval_seconds=read_interval(self.sleep_interval),
            namespace=self.watch_namespace or "*",
            fingerprint=self.pods_fingerprint,
        )


@app.command
def agent(
    *,
    node: NodeOptions,
    machine: MachineOptions = MachineOptions(),
    kubelet_dir: Path = _KUBELET_FOLDER,
    url: Annotated[str | None, Parameter(env_var="SLOTWISE_URL")] = None,
    no_topology: bool = False,
    topology_config: Path | None = None,
    options: TopologyOptions = TopologyOptions(),
    interval: Interval = 15,
    log_format: LogFormat = "text",
) -> None:
    """Run the agent as the DRA driver of the devices that its config gives to Kubernetes, and the exporter.

    Args:
        kubelet_dir: The kubelet's folder, mounted at its own path. Default: /var/lib/kubelet
        url: A Slotwise server to report to, and to take orders from for the other devices. Default: none
        no_topology: Do not run the topology exporter.
        topology_config: The exporter's file, with `excludeList`.
    """
    with requiring_extra("kubernetes", "The DRA driver"):
        from slotwise.kubernetes.api_client import ApiServerClient
        from slotwise.kubernetes.dra.plugin import KubeletPlugin, plugin_folder
        from slotwise.kubernetes.topology.exporter import TopologyExporter
    from msgspec.structs import replace

    from slotwise.agent.loop import Agent
    from slotwise.agent.order_sources import LedgerSource
    from slotwise.client.agent_client import AgentClient
    from slotwise.client.local_files import agent_folder
    from slotwise.kubernetes.api_types import ResourceSlice
    from slotwise.kubernetes.dra.checkpoint_file import DriverFiles
    from slotwise.kubernetes.dra.driver import DraDriver
    from slotwise.kubernetes.dra.metadata_files import MetadataFiles
    from slotwise.kubernetes.informer import Informer

    def read_config() -> "AgentConfig":
        config = machine.read_config()
        if machine.root == Path("/") and not config.manage:
            raise BadInput(f"{config.source}: the driver prepares devices, so it needs `manage: true`.")
        return replace(config, name=config.name or node.node_name)

    log_to_stderr(log_format)
    name, cluster = node.node_name, ApiServerClient(node.kubeconfig)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        ledger = (
            LedgerSource(stack.enter_context(closing(AgentClient(url))), make_report_check(machine))
            if url
            else None
        )
        metadata_files = MetadataFiles(plugin_folder(kubelet_dir), Path(read_config().cdi_folder))
        driver = DraDriver(name, cluster, DriverFiles(agent_folder()), metadata_files, ledger)
        node_agent = Agent(machine.root, read_config, driver)
        slices = Informer(cluster, ResourceSlice, f"spec.nodeName={name}")
        slices.listeners.append(driver.publisher.loop.wake)
        chores = [*driver.loops, slices.loop]
        if machine.root == Path("/"):  # A copied tree has no kubelet.
            chores.append(KubeletPlugin(kubelet_dir, name, driver).loop)
        if not no_topology:
            settings = options.settings(name, machine.root, kubelet_dir)
            exporter = TopologyExporter(
                settings, _excluded_resources_reader(topology_config, name), cluster, slices
            )
            exporter.listeners.append(driver.set_zones)
            chores += exporter.loops
        # Pods can start while the ledger is away.
        node.start_chores(
            [*chores, driver.ledger_sync.loop] if driver.ledger_sync else chores, [*chores, node_agent]
        )
        node_agent.run(interval, threading.Event())


@app.command
def topology(
    *,
    node: NodeOptions,
    options: TopologyOptions = TopologyOptions(),
    config: Path | None = None,
    oneshot: bool = False,
    no_publish: bool = False,
    root: MachineRoot = Path("/"),
    log_format: LogFormat = "text",
) -> None:
    """Publish this node's NodeResourceTopology. It takes nfd-topology-updater's flags, with one dash or two.

    Args:
        config: A file with `excludeList`. Default: nfd-topology-updater's, if it exists
        oneshot: Scan once, and exit.
        no_publish: Print the object once instead. Only with --kubeconfig does it ask the cluster.
    """
    with requiring_extra("kubernetes", "The topology exporter"):
        from slotwise.kubernetes.api_client import ApiServerClient
        from slotwise.kubernetes.topology.exporter import TopologyExporter
    from slotwise.kubernetes.api_types import to_manifest

    log_to_stderr(log_format)
    settings = options.settings(
        node.node_name, root, _NFD_KUBELET_FOLDER if _NFD_KUBELET_FOLDER.exists() else _KUBELET_FOLDER
    )
    if config and not config.exists():  # The updater's pod may name a file that it does not mount.
        warn(f"warning: there is no {config}, so no resource is excluded")
    config_path = config or _NFD_CONFIG
    read_excluded = _excluded_resources_reader(config_path if config_path.exists() else None, node.node_name)
    cluster = None if no_publish and not node.kubeconfig else ApiServerClient(node.kubeconfig)
    exporter = TopologyExporter(settings, read_excluded, cluster)
    if no_publish:
        print_json(to_manifest(exporter.scan_once()))
    elif oneshot:
        exporter.publish(exporter.scan_once())
    with suppress(KeyboardInterrupt):
        if not oneshot:
            chores = [] if no_publish else exporter.loops
            node.start_chores(chores, required=chores)
            threading.Event().wait()


@app.command
def restore(device: str, /, *, skip_cleaning: bool = False) -> None:
    """End the quarantine of a device that a pod left unclean. Run this beside the node's agent.

    Args:
        device: Its id, as the agent's log or `slotwise devices` gives it.
        skip_cleaning: Offer it as it is: you have cleaned or replaced it yourself.
    """
    from slotwise.client.local_files import agent_folder
    from slotwise.kubernetes.dra.checkpoint import with_device_restored
    from slotwise.kubernetes.dra.checkpoint_file import DriverFiles
    from slotwise.model.hosts import Restoration

    checkpoint_file = DriverFiles(agent_folder())
    checkpoint = checkpoint_file.read_checkpoint()
    if with_device_restored(checkpoint, device, skip_cleaning=skip_cleaning) == checkpoint:
        quarantined = ", ".join(
            sorted({hold.order.unit.device for hold in checkpoint.holds if hold.state == "quarantined"})
        )
        raise NotFound(
            f"Nothing on {device} is in quarantine here. In quarantine: {quarantined or 'nothing'}."
        )
    checkpoint_file.request_restoration(Restoration(device, skip_cleaning))
    print_line(f"The agent restores {device} at its next look.")


def translate_go_flags(words: Sequence[str]) -> list[str]:
    """Give a second dash to Go's flags, which have one. Drop the flags of klog, its logging library."""
    translated, remaining_words = [], iter(words)
    for word in remaining_words:
        if re.fullmatch(rf"--?({_KLOG_VALUE_FLAGS})", word):
            next(remaining_words, None)  # This skips the flag's value.
        elif not re.fullmatch(rf"--?({_KLOG_SWITCHES}|{_KLOG_VALUE_FLAGS})(=.*)?", word):
            translated.append(f"-{word}" if re.match(r"-[a-z][a-z]", word) else word)
    return translated


def _excluded_resources_reader(path: Path | None, node: str) -> Callable[[], frozenset[str]]:
    """Return a function that reads `excludeList` for each scan.

    It is also called once now, so that a bad file stops the start.
    """
    from slotwise.kubernetes.topology.settings import read_excluded

    def read() -> frozenset[str]:
        return read_excluded(load_document(path), node) if path else frozenset()

    read()
    return read
