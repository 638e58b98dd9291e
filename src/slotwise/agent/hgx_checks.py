"""The checks of `slotwise doctor` on what NVIDIA's GPUs need before they can go to a VM."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from slotwise.agent.survey import Survey
from slotwise.hardware.device_users import PERSISTENCE_DAEMON
from slotwise.hardware.nvidia.persistence_daemon import PersistenceDaemon
from slotwise.model.errors import NotYet


class HgxFinding(NamedTuple):
    """The fields of one `DoctorCheck`, in their order."""

    verdict: Literal["ok", "warning", "fault"]
    subject: str
    finding: str
    remedy: str | None = None


def check_hgx(root: Path, surveyed: Survey) -> Iterator[HgxFinding]:
    """Yield the findings about the machine's offered NVIDIA GPUs. A machine without any has none."""
    addresses = [
        summary.card.name
        for summary in surveyed.card_summaries
        if summary.device and summary.card.is_nvidia_gpu
    ]
    if addresses and surveyed.config.manage:
        yield from _check_persistence(root, addresses)


def _check_persistence(root: Path, addresses: list[str]) -> Iterator[HgxFinding]:
    daemon = PersistenceDaemon.find(root)
    if daemon is None:
        return
    try:
        held_count = sum(bool(daemon.read_mode(address)) for address in addresses)
    except NotYet as error:
        remedy = f"Restart {PERSISTENCE_DAEMON}."
        yield HgxFinding("fault", "persistence", f"{error.detail}, so no GPU can leave its driver", remedy)
    else:
        finding = f"{PERSISTENCE_DAEMON} holds {held_count} of the GPUs, and lets go of each for a hand-over"
        yield HgxFinding("ok", "persistence", finding)
