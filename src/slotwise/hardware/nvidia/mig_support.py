"""What can be told of a GPU's MIG mode without NVML."""

from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.host_files import locate_host_file
from slotwise.hardware.pci import PciFunction

# NVIDIA gives each chip a range of product ids. These are the first and the last of those that can have MIG.
_MIG_PRODUCT_IDS = (
    ("2080", "20ff"),  # GA100, as in the A100 and the A30
    ("2300", "237f"),  # GH100, as in the H100 and the H200
    ("2900", "29ff"),  # GB100 and GB102, as in the B200
    ("2bb0", "2bff"),  # GB202, without its GeForce cards
    ("2c30", "2c3f"),  # GB203, without its GeForce cards
    ("3000", "ffff"),  # Any later chip may have it.
)


def may_have_mig(gpu: PciFunction) -> bool:
    return any(first <= (gpu.product_id or "") <= last for first, last in _MIG_PRODUCT_IDS)


def has_mig_instances(root: Path, gpu: PciFunction) -> bool:
    """Return whether the driver lists an instance of the GPU. It lists nothing for the mode itself."""
    minors = (node.removeprefix("/dev/nvidia") for node in gpu.device_nodes)
    folders = (f"/proc/driver/nvidia/capabilities/gpu{minor}/mig" for minor in minors if minor.isdecimal())
    return any(sysfs.list_numbered(locate_host_file(root, folder), "gi") for folder in folders)
