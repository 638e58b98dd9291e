"""Creates and destroys MIG instances, and finds the device nodes that reach one.

An instance is identified by its profile and by `start`, the first memory slice that it takes.
"""

from pathlib import Path

from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import MONITORS, find_device_user
from slotwise.hardware.host_files import node_exists
from slotwise.hardware.nvidia import device_nodes as nvidia_nodes
from slotwise.hardware.nvidia import nvml
from slotwise.hardware.nvidia.device_nodes import Capability
from slotwise.hardware.nvidia.nvml import MigInstance, MigProfile, NvmlGpu
from slotwise.model.errors import InUse, NotYet
from slotwise.model.handles import NVIDIA_CONTROL_NODE


def find_instance(gpu: NvmlGpu, profile: MigProfile, start: int) -> MigInstance | None:
    for instance in gpu.instances:
        if instance.profile == profile.id and instance.start == start:
            return instance
    return None


def device_nodes(root: Path, gpu: NvmlGpu, instance: MigInstance) -> tuple[str, ...]:
    """Return the /dev paths that a tenant of the instance needs.

    There are none until it has a compute instance, and every one of them exists.
    """
    capabilities = _read_capabilities(root, gpu, instance)
    capability_nodes = (capability.node for capability in capabilities if capability)
    nodes = (f"/dev/nvidia{gpu.minor}", NVIDIA_CONTROL_NODE, nvidia_nodes.UVM_NODE, *capability_nodes)
    is_complete = instance.uuids and all(capabilities)
    return nodes if is_complete and all(node_exists(root, node) for node in nodes) else ()


def create(hands: Hands, address: str, profile: MigProfile, start: int) -> NvmlGpu:
    """Create an instance and its device nodes, unless they exist, and return the GPU as it then is."""
    nvml.library.change(hands, "create", address, profile.id, start)
    gpu = nvml.library.read_gpu(hands.root, address)
    instance = find_instance(gpu, profile, start)
    hands.expect(lambda: instance, InUse(f"the driver has no room for a {profile.name} at slice {start}"))
    if instance:  # A dry run has none.
        _create_device_nodes(hands, gpu, instance)
        hands.expect(
            lambda: device_nodes(hands.root, gpu, instance),
            NotYet(f"the device nodes of its {profile.name} have not appeared"),
        )
    return gpu


def destroy(hands: Hands, address: str, profile: MigProfile, start: int) -> None:
    """Destroy an instance if it exists. Raise `NotYet` while a process is using it."""
    gpu = nvml.library.read_gpu(hands.root, address)
    instance = find_instance(gpu, profile, start)
    if instance is None:
        return
    capability_nodes = [
        capability.node for capability in _read_capabilities(hands.root, gpu, instance) if capability
    ]
    if use := find_device_user(hands.root, capability_nodes, MONITORS):
        raise NotYet(use)
    nvml.library.change(hands, "destroy", address, profile.id, start)
    hands.expect(
        lambda: not find_instance(nvml.library.read_gpu(hands.root, address), profile, start),
        NotYet(f"a process still uses its {profile.name} at slice {start}"),
    )


def _create_device_nodes(hands: Hands, gpu: NvmlGpu, instance: MigInstance) -> None:
    """Create the nodes that an instance still lacks."""
    nvidia_nodes.create_compute_nodes(hands, [f"/dev/nvidia{gpu.minor}"])
    for capability in _read_capabilities(hands.root, gpu, instance):
        if capability:
            nvidia_nodes.create_capability_node(hands, capability)


def _read_capabilities(root: Path, gpu: NvmlGpu, instance: MigInstance) -> list[Capability | None]:
    """Return what grants access to an instance and to its compute instances, if the driver shows it."""
    folder = f"gpu{gpu.minor}/mig/gi{instance.id}"
    names = (f"{folder}/access", *(f"{folder}/ci{compute_id}/access" for compute_id in instance.uuids))
    return [nvidia_nodes.read_capability(root, name) for name in names]
