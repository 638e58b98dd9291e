"""Builds the device metadata of KEP-5304, from which KubeVirt learns which device to give its VM.

Each request with `attach: vm` has one file, which its containers see at one of these paths:

    …/resourceclaims/CLAIM/REQUEST/slotwise.local-metadata.json
    …/resourceclaimtemplates/POD'S NAME FOR THE CLAIM/REQUEST/slotwise.local-metadata.json

Nothing here has an effect.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from slotwise.agent.plan import find_offer
from slotwise.kubernetes.api_types import DRIVER_NAME, PCI_ADDRESS_ATTRIBUTE
from slotwise.kubernetes.dra.checkpoint import Checkpoint, HeldUnit
from slotwise.model.hosts import Host

_CONTAINER_FOLDER = "/var/run/kubernetes.io/dra-device-attributes"
# A file has the same object once in each version, newest first, and a reader takes the first that it knows.
_API_VERSIONS = ("metadata.resource.k8s.io/v1beta1", "metadata.resource.k8s.io/v1alpha1")
_MDEV_UUID_ATTRIBUTE = "mdevUUID"  # This is KubeVirt's name. Kubernetes has no standard one.


class RequestMetadata(NamedTuple):
    """The file of one request of a claim."""

    container_path: str
    contents: bytes


def build_metadata(checkpoint: Checkpoint, host: Host, node_name: str) -> dict[str, RequestMetadata]:
    """Return the file of each request whose units are held for a VM, by the request's CDI name."""
    holds_by_name: dict[str, list[HeldUnit]] = {}
    for hold in checkpoint.holds:
        if hold.is_for_vm and hold.state == "held" and hold.order.cdi_name:
            holds_by_name.setdefault(hold.order.cdi_name, []).append(hold)
    return {
        name: RequestMetadata(_container_path(holds[0]), _encode_request(holds, host, node_name))
        for name, holds in holds_by_name.items()
    }


def _container_path(hold: HeldUnit) -> str:
    claim_folder = f"resourceclaims/{hold.claim.name}"
    if hold.pod_claim_name:
        claim_folder = f"resourceclaimtemplates/{hold.pod_claim_name}"
    return f"{_CONTAINER_FOLDER}/{claim_folder}/{hold.order.request}/{DRIVER_NAME}-metadata.json"


def _encode_request(holds: Sequence[HeldUnit], host: Host, node_name: str) -> bytes:
    claim = holds[0].claim
    devices = [
        {"driver": DRIVER_NAME, "pool": node_name, "name": hold.name, "attributes": _locate_unit(hold, host)}
        for hold in holds
    ]
    document: dict[str, Any] = {
        "kind": "DeviceMetadata",
        "metadata": {"name": claim.name, "namespace": claim.namespace, "uid": claim.uid, "generation": 1},
        # Kubernetes' own library adds the subrequest's name, but KubeVirt then does not find the request.
        "requests": [{"name": holds[0].order.request, "devices": devices}],
    }
    if holds[0].pod_claim_name:
        document["podClaimName"] = holds[0].pod_claim_name
    return b"".join(
        msgspec.json.encode({"apiVersion": version} | document) + b"\n" for version in _API_VERSIONS
    )


def _locate_unit(hold: HeldUnit, host: Host) -> dict[str, dict[str, str]]:
    """Return the attribute by which a VM is given the unit, or none if it is missing or of another kind.

    It comes from the unit's present handle, since a vGPU may get its VF only when it is prepared.
    """
    unit = hold.order.unit
    device = next((device for device in host.devices if device.id == unit.device), None)
    offer = find_offer(device, hold.order) if device else None
    handle = offer.handles.get(unit.slot) if offer else None
    if handle and handle.kind == "mdev" and handle.uuid:
        return {_MDEV_UUID_ATTRIBUTE: {"string": handle.uuid}}
    if handle and handle.kind == "pci" and handle.address:
        return {PCI_ADDRESS_ATTRIBUTE: {"string": handle.address}}
    return {}
