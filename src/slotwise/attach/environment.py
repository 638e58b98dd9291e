"""Builds the environment variables that tell a workload which devices it has."""

from collections.abc import Sequence

from slotwise.attach.handle_addresses import list_device_nodes, list_pci_addresses
from slotwise.model.handles import AMD_COMPUTE_NODE, NVIDIA_CONTROL_NODE, Handle

CUDA_LIST, ROCM_LIST = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
GPU_LISTS = {CUDA_LIST: NVIDIA_CONTROL_NODE, ROCM_LIST: AMD_COMPUTE_NODE}
"""The variables that keep a program to some of a vendor's GPUs, each with a node that all those share."""


def build_variables(handles: Sequence[Handle]) -> dict[str, str]:
    """Return the variables for these units. Values are joined by commas, and empty variables are left out."""
    values_by_name = {
        "SLOTWISE_PCI_ADDRESSES": [address for handle in handles for address in list_pci_addresses(handle)],
        "SLOTWISE_MDEV_UUIDS": [handle.uuid for handle in handles if handle.uuid],
        "SLOTWISE_INTERFACES": [name for handle in handles for name in handle.interfaces],
        "SLOTWISE_LOCATIONS": [handle.location for handle in handles if handle.location],
        "SLOTWISE_DEVICE_NODES": list_device_nodes(handles),
    }
    for handle in handles:
        for name, value in handle.variables.items():
            values_by_name.setdefault(name, []).append(value)
    for variable in find_unnamed_gpus(handles):
        values_by_name.pop(variable, None)  # It would hide the GPU or the partition that it cannot name.
    return {name: ",".join(dict.fromkeys(values)) for name, values in values_by_name.items() if values}


def find_unnamed_gpus(handles: Sequence[Handle]) -> dict[str, list[Handle]]:
    """Return, by the variable that should list them, the GPUs whose handles have no name for it."""
    unnamed = {
        variable: [
            handle for handle in handles if node in handle.device_nodes and variable not in handle.variables
        ]
        for variable, node in GPU_LISTS.items()
    }
    return {variable: gpus for variable, gpus in unnamed.items() if gpus}
