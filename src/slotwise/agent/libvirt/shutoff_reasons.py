"""Finds out why a domain stopped, where libvirt does not tell the hook. It does so since version 10.5."""

import os
import re
from pathlib import Path

UNKNOWN = "unknown"
_TAIL_BYTES = 64 * 2**10
_START_OR_END = re.compile(
    rb"^[\d-]+ [\d:.+]+: (?:starting up|shutting down, reason=([a-z ]+)$)", re.MULTILINE
)


def read_shutoff_reason(root: Path, domain_name: str, started_at_ns: int) -> str:
    """Return the reason that libvirt wrote to the domain's log just before it called the hook.

    libvirt may have failed to write it. The last reason is then an earlier run's: either a start follows it,
    or the log has not changed since this run began.
    """
    try:
        with (root / "var/log/libvirt/qemu" / f"{domain_name}.log").open("rb") as log:
            if os.fstat(log.fileno()).st_mtime_ns < started_at_ns:
                return UNKNOWN
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            reasons: list[bytes] = _START_OR_END.findall(log.read(_TAIL_BYTES))
    except OSError:
        return UNKNOWN
    return reasons[-1].decode() if reasons and reasons[-1] else UNKNOWN
