"""Keeps two domains from running on one replica.

libvirt refuses to give a PCI device to a second domain, but it would pin both to the same cores. It also
calls the hook for the end of a start that failed, which must not release the replica under the first domain.
"""

from pathlib import Path
from urllib.parse import quote

from slotwise.agent.libvirt.domains import ClaimedDomain
from slotwise.hardware import sysfs
from slotwise.model.errors import InUse, Refused

_FOLDER = "run/slotwise/libvirt"  # A reboot empties it, and ends every domain too.


class ReplicaLock:
    """A domain's lock on its replica. It is a link to the domain's name, since a link is made in one step."""

    def __init__(self, root: Path, domain: ClaimedDomain) -> None:
        self._domain = domain
        self._link = root / _FOLDER / quote(f"{domain.claim.uuid.lower()}.{domain.claim.replica}", safe="")

    @property
    def is_held(self) -> bool:
        return sysfs.read_link_name(self._link) == self._domain.name

    @property
    def acquired_at_ns(self) -> int:
        return self._link.lstat().st_mtime_ns

    def acquire(self) -> None:
        """Take the lock, unless the domain has it already. Raises `InUse` if another domain has it."""
        try:
            self._link.parent.mkdir(parents=True, exist_ok=True)
            self._link.symlink_to(self._domain.name)
        except FileExistsError:
            if not self.is_held:
                raise InUse(
                    f"Domain {sysfs.read_link_name(self._link)!r} runs on claim {self._domain.claim.name!r}. "
                    f"Give each domain a claim or a replica of its own. If it has ended, delete {self._link}"
                ) from None
        except OSError as error:
            raise Refused(f"{self._link} cannot be made: {error.strerror}. Run the hook as root.") from None

    def release(self) -> None:
        self._link.unlink(missing_ok=True)
