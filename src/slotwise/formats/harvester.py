"""Reads and writes vGPUs in the shapes that Harvester, and Rancher's form for it, use."""

import re
from collections import Counter
from collections.abc import Iterable

from slotwise.formats.fields import Field, quoted, suggestion
from slotwise.formats.syntax import parse_json
from slotwise.model import limits
from slotwise.model.claims import Assignment, Replica
from slotwise.model.requests import Need, Request

VGPU_DEVICE_KIND = "devices.harvesterhci.io.vgpudevice"

_NVIDIA_PREFIX = "nvidia.com/"
# The page that clones a cluster has the same path, and another mode.
_EDIT_PAGE = re.compile(
    r"/provisioning\.cattle\.io\.cluster/fleet-default/([a-z0-9-]+)\?(?:.*&)?mode=edit(?:&|$)"
)


def resource_name(of_type: str) -> str:
    """Return Harvester's name for a vGPU type: "NVIDIA A2-4Q" is "nvidia.com/NVIDIA_A2-4Q"."""
    return _NVIDIA_PREFIX + re.sub(r"[ /.]", "_", of_type)


def vgpu_device(of_type: str) -> dict[str, object]:
    """Return an entry of Harvester's list of vGPU devices, which stands for all the units of a type."""
    # Rancher replaces only the first blank of this name before it looks up the count, so it is given none.
    name = resource_name(of_type).removeprefix(_NVIDIA_PREFIX)
    return {"id": name, "type": VGPU_DEVICE_KIND, "spec": {"enabled": True, "vGPUTypeName": name}}


def edited_cluster(page_url: str) -> str | None:
    """Return the name of the cluster that a page of Rancher edits, or None if it edits none."""
    match = _EDIT_PAGE.search(page_url)
    return match[1] if match else None


def read_machine_pool(field: Field, types: Iterable[str]) -> Request:
    """Read a Rancher machine pool as a request, with a replica for each of its `quantity` of machines.

    `types` are the vGPU types that the fleet offers. The needs are named vgpu, vgpu-2, vgpu-3 and so on.
    """
    field.allow_only_keys("vgpuInfo", "quantity")
    needs = {}
    for number, (vgpu_type, count) in enumerate(_count_vgpus(field["vgpuInfo"], types).items(), 1):
        name = "vgpu" if number == 1 else f"vgpu-{number}"
        needs[name] = Need("VGPU", count, vgpu_type)
    return Request(needs, replicas=field["quantity"].integer(1, limits.REPLICAS, default=1))


def _count_vgpus(vgpu_info: Field, offered_types: Iterable[str]) -> Counter[str]:
    """Count the vGPUs of each type that a pool's `vgpuInfo` asks for. It is JSON inside a string."""
    if not isinstance(vgpu_info.value, str) or not vgpu_info.value.strip():
        raise vgpu_info.error(
            'asks for no vGPU. Give a string such as {"vGPURequests": [{"deviceName": …}]}.'
        )
    source = f"{vgpu_info.source}: vgpuInfo"
    document = Field(parse_json(vgpu_info.value.encode(errors="replace"), source), source)
    type_by_name = {resource_name(vgpu_type): vgpu_type for vgpu_type in sorted(offered_types)}
    counts: Counter[str] = Counter()
    for item in document["vGPURequests"].items(limits.NEEDS):
        # The name is spelt afresh, because Rancher's form replaces only the first blank in a type.
        name = resource_name(item["deviceName"].text().removeprefix(_NVIDIA_PREFIX))
        if name not in type_by_name:
            raise item["deviceName"].error(
                f"no host offers {quoted(name)}. {suggestion(name, type_by_name)}See deviceCapacity."
            )
        counts[type_by_name[name]] += 1
    if not counts:
        raise vgpu_info.error("has no vGPURequests. List at least one.")
    return counts


def allocation_details(replica: Replica) -> dict[str, dict[str, list[str]]]:
    """Return the names of a replica's units, by resource name, under "gpus" and "hostdevices".

    A missing unit is left out, since its name may now be that of another tenant's device.
    """
    details: dict[str, dict[str, list[str]]] = {}
    for unit in replica.assignments:
        if not unit.device or unit.missing:
            continue
        name = _device_name(replica.host, unit)
        if unit.resource_class == "VGPU" and unit.type:
            section, resource = "gpus", resource_name(unit.type)
            if not (unit.handle and unit.handle.address):
                name += f"-{unit.slot}"  # Only the slot tells it from the other vGPUs of its device.
        else:
            section, resource = "hostdevices", f"slotwise.local/{unit.resource_class}"
        details.setdefault(section, {}).setdefault(resource, []).append(name)
    return details


def _device_name(host: str, unit: Assignment) -> str:
    """Return a name like "gpu-01-00003b004", from the unit's PCI address or else from its device's."""
    address = (unit.handle.address or unit.handle.parent) if unit.handle else None
    return f"{host}-{re.sub(r'[:.]', '', address or unit.device or '')}"
