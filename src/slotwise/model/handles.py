"""Handles: how a unit is reached on its host, whatever its class."""

import re
import uuid
from collections.abc import Iterable
from functools import lru_cache

from msgspec import UNSET, UnsetType

from slotwise.model.base import Value
from slotwise.model.uuids import uuid5_text

PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([01][0-9a-f])\.([0-7])")
# All of a vendor's GPUs, or all RDMA adapters, share one of these nodes.
NVIDIA_CONTROL_NODE = "/dev/nvidiactl"
AMD_COMPUTE_NODE = "/dev/kfd"
RDMA_CM_NODE = "/dev/infiniband/rdma_cm"
_MDEV_NAMESPACE = uuid.UUID("0c0f6d5e-5f1b-4b57-9d0e-7b1f3a6c2e41")


class Handle(Value, frozen=True, omit_defaults=False):
    """A PCI function (`kind` is `pci`, with `address`) or a mediated device (`mdev`, with `uuid`).

    Any other kind, such as `usb` or `mig`, has a `location` or `device_nodes`. `variables` are for the
    workload's environment, where the values of several units are joined by commas. `cdi_problem` is there
    only while a managed host cannot write the CDI spec of the unit's container, and says why.
    """

    kind: str
    prepared: bool = False
    address: str | None = None
    companions: tuple[str, ...] = ()
    uuid: str | None = None
    mdev_type: str | None = None
    parent: str | None = None
    iommu_group: int | None = None
    keep_driver: bool = False
    device_nodes: tuple[str, ...] = ()
    interfaces: tuple[str, ...] = ()
    location: str | None = None
    variables: dict[str, str] = {}
    cdi_problem: str | UnsetType = UNSET


@lru_cache(4096)  # Hosts of one make have the same addresses.
def pci_address(text: str) -> str | None:
    """Return the full, lower-case form of a PCI address, or None if the text is not one."""
    text = text.strip().lower()
    return next((full for full in (text, f"0000:{text}") if PCI_ADDRESS.fullmatch(full)), None)


def mdev_uuid(host: str, device: str, mdev_type: str, slot: int) -> str:
    """Derive an mdev's UUID from its slot.

    It thus survives reboots, and discovery can tell which slot a live mdev fills.
    """
    return uuid5_text(_MDEV_NAMESPACE, "\0".join((host, device, mdev_type, str(slot))))


def has_rdma_verbs(device_nodes: Iterable[str]) -> bool:
    """Return whether the nodes are those of an InfiniBand or RoCE adapter."""
    return any(node.startswith("/dev/infiniband/uverbs") for node in device_nodes)


def vfio_nodes(iommu_group: int | None) -> tuple[str, ...]:
    """Return the device nodes through which a process uses an IOMMU group."""
    return () if iommu_group is None else ("/dev/vfio/vfio", f"/dev/vfio/{iommu_group}")
