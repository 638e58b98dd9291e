"""Builds the Container Device Interface (CDI) specs that give a container its devices.

A spec has one CDI device with all of a replica's units. A *variant* of it has the same name and a suffix,
and suits only some containers:

    job-1f2e3d4c-0            the device nodes, and the variables
    job-1f2e3d4c-0.net        those, and the network interfaces, which leave the host
    job-1f2e3d4c-0.combined   the same without the lists that keep CUDA and ROCm to these GPUs

Of several CDI devices, the last one's list would hide the GPUs of the others. A pod's container often has
several, one for each request. So a request's device has no lists, and its variant `only` adds them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from slotwise.attach.container_edits import CdiDeviceNode, CdiHook, CdiMount, ContainerEdits
from slotwise.attach.environment import GPU_LISTS, build_variables, find_unnamed_gpus
from slotwise.attach.handle_addresses import list_device_nodes
from slotwise.model.handles import NVIDIA_CONTROL_NODE, RDMA_CM_NODE, Handle, has_rdma_verbs

CDI_KIND = "slotwise.local/claim"
CDI_VERSION = "0.5.0"
CdiVariant = Literal["net", "only"]
"""The variants that a Kubernetes claim can ask for."""


class HostEdits(NamedTuple):
    """The parts of a spec that only the units' own host can work out."""

    vendor: ContainerEdits = ContainerEdits()  # These bring the vendor's libraries.
    interface_hooks: tuple[CdiHook, ...] = ()
    link_targets: Mapping[str, str] = {}  # A runtime does not follow a device node that is a symbolic link.


_NO_HOST_EDITS = HostEdits()


class CdiAttachment(NamedTuple):
    spec: dict[str, Any] | None
    device: str | None  # The host has a spec with a device of this name.
    problem: str | None  # This says why there is no `spec`, and what to do.


def cdi_marker(name: str) -> str:
    """Return the path of an empty mount that shows which containers were given the CDI device `name`.

    The path is under /dev, because a runtime can always write there.
    """
    return f"/dev/slotwise/{name}"


def variant_name(name: str, variant: CdiVariant | Literal["combined"]) -> str:
    return f"{name}.{variant}"


def needs_nvidia_libraries(handle: Handle) -> bool:
    """Return whether a unit is used through NVIDIA's driver. A MIG instance has no nodes until it is made."""
    return handle.kind == "mig" or NVIDIA_CONTROL_NODE in handle.device_nodes


def lacks_rdma_cm(handle: Handle) -> bool:
    """Return whether a unit is an RDMA adapter whose host lacks the node that sets up connections."""
    return has_rdma_verbs(handle.device_nodes) and RDMA_CM_NODE not in handle.device_nodes


def build_cdi_attachment(
    name: str, handles: Sequence[Handle], host: str, *, is_written_on_host: bool
) -> CdiAttachment:
    """Return what can be handed over from anywhere but the units' host. A spec that cannot work is left out.

    `is_written_on_host` says whether the host's agent writes a spec for these units, if it can.
    """
    if problem := next((handle.cdi_problem for handle in handles if handle.cdi_problem), None):
        return CdiAttachment(None, None, f"on {host}, {problem}")
    device = f"{CDI_KIND}={name}" if is_written_on_host else None
    if any(map(lacks_rdma_cm, handles)):
        return CdiAttachment(None, device, f"{host} has no {RDMA_CM_NODE}: run `modprobe rdma_ucm` there")
    if any(map(needs_nvidia_libraries, handles)):
        fix = f"give podman the CDI device {device}" if device else "run `slotwise attach --format cdi` there"
        return CdiAttachment(None, device, f"only {host} can list its NVIDIA libraries, so {fix}")
    return CdiAttachment(cdi_spec(name, handles) if handles else None, device, None)


def cdi_spec(
    name: str, handles: Sequence[Handle], request: str | None = None, host_edits: HostEdits = _NO_HOST_EDITS
) -> dict[str, Any]:
    """Return a spec whose CDI device, called `name`, brings all these units.

    The units are those of a replica, or those of the named `request` of a Kubernetes claim.
    """
    variables = build_variables(handles)
    gpu_lists = {variable: variables.pop(variable) for variable in GPU_LISTS if variable in variables}
    if any(map(needs_nvidia_libraries, handles)):
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"  # NVIDIA's runtime then adds no GPU that an image names.
    edits = ContainerEdits(
        env=_format_variables(_scope_to_request(variables, request) if request else variables),
        device_nodes=tuple(
            CdiDeviceNode(node, host_edits.link_targets.get(node)) for node in list_device_nodes(handles)
        ),
        mounts=(CdiMount("/dev/null", cdi_marker(name), ("bind",)),),
    )
    with_lists = replace(edits, env=edits.env + _format_variables(gpu_lists))
    plain = edits if request else with_lists
    edits_by_name = {name: plain}
    # A Kubernetes claim may ask for a variant for all its requests, even those to which it adds nothing.
    if host_edits.interface_hooks or request:
        edits_by_name[variant_name(name, "net")] = replace(plain, hooks=host_edits.interface_hooks)
    if not request:
        edits_by_name[variant_name(name, "combined")] = edits
    elif not find_unnamed_gpus(handles):
        edits_by_name[variant_name(name, "only")] = with_lists
    spec: dict[str, Any] = {
        "cdiVersion": CDI_VERSION,
        "kind": CDI_KIND,
        "devices": [
            {"name": device_name, "containerEdits": _to_json_value(device_edits)}
            for device_name, device_edits in edits_by_name.items()
        ],
    }
    if vendor_edits := _to_json_value(host_edits.vendor):
        spec["containerEdits"] = vendor_edits  # These apply once, however many of the devices are given.
    return spec


def _scope_to_request(variables: dict[str, str], request: str) -> dict[str, str]:
    """Put a request's name into Slotwise's variables, because a container may have several requests."""
    prefix = f"SLOTWISE_{request.upper().replace('-', '_')}_"
    return {re.sub("^SLOTWISE_", prefix, name): value for name, value in variables.items()}


def _format_variables(variables: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in variables.items())


def _to_json_value(edits: ContainerEdits) -> object:
    """Return the edits as a client would read them, with lists in place of tuples."""
    return msgspec.json.decode(msgspec.json.encode(edits))
