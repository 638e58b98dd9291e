"""What an FPGA's host driver shows: Intel's DFL, the older intel-fpga, or Xilinx's XRT."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from slotwise.hardware import sysfs
from slotwise.model.base import Value

MARKS = frozenset({"fpga_region", "fpga", "mgmt_pf", "user_pf"})
"""A PCI function with one of these entries is an FPGA's."""

_FUNCTIONS = ("fpga_region/*/dfl-port.*/afu_id", "fpga/*/intel-fpga-port.*/afu_id", "xclbinuuid")
_SHELLS = (
    "fpga_region/*/dfl-fme.*/dfl-fme-region.*/fpga_region/*/compat_id",
    "fpga/*/intel-fpga-fme.*/pr/interface_id",
    "rom*/VBNV",
)
_PORTS = ("fpga_region/*/dfl-port.*", "fpga/*/intel-fpga-port.*")


class Fpga(Value, frozen=True, omit_defaults=False):
    """`function` is the id of what is loaded, and `shell` says which images fit.

    `ports` are the nodes for a tenant. The management engine's node is not among them: it can flash the card.
    """

    function: str | None
    shell: str | None
    ports: tuple[str, ...]
    role: Literal["management", "user"] | None


def read_fpga(folder: Path, entries: Collection[str], driver: str | None) -> Fpga:
    # An empty Xilinx card shows a UUID of zeros.
    loaded = sorted({own.lower() for own in _texts(folder, _FUNCTIONS) if own.strip("0-")})
    manages = "mgmt_pf" in entries or driver == "xclmgmt"
    return Fpga(
        function=",".join(loaded) or None,
        shell=next(_texts(folder, _SHELLS), None),
        ports=tuple(f"/dev/{port.name}" for port in _found(folder, _PORTS)),
        role="management" if manages else "user" if "user_pf" in entries or driver == "xocl" else None,
    )


def _texts(folder: Path, patterns: tuple[str, ...]) -> Iterator[str]:
    return filter(None, map(sysfs.text, _found(folder, patterns)))


def _found(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    try:
        return [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    except OSError:  # its driver has just gone
        return []
