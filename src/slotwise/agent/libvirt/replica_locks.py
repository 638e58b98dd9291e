"""Keeps two domains from running on one replica, or on one dedicated CPU.

libvirt refuses to give a PCI device to a second domain, but it would pin both to the same cores. It also
calls the hook for the end of a start that failed, which must not release the replica under the first domain.
"""

from collections.abc import Iterable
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
        self._link_to_domain(
            self._link, f"claim {self._domain.claim.name!r}. Give each domain a claim or a replica of its own"
        )

    def acquire_cpus(self, cpus: Iterable[int]) -> None:
        """Lock the replica's dedicated CPUs too. The ledger frees those at a release, even under a domain."""
        for cpu in sorted(cpus):
            self._link_to_domain(
                self._link.with_name(f"cpu{cpu}"), f"the claim's CPU {cpu}. Stop that domain"
            )

    def release(self) -> None:
        for link in self._link.parent.glob("cpu*"):
            if sysfs.read_link_name(link) == self._domain.name:
                link.unlink()
        self._link.unlink(missing_ok=True)

    def _link_to_domain(self, link: Path, subject_and_advice: str) -> None:
        try:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(self._domain.name)
        except FileExistsError:
            if (holder := sysfs.read_link_name(link)) != self._domain.name:
                raise InUse(
                    f"Domain {holder!r} runs on {subject_and_advice}. If it has ended, delete {link}"
                ) from None
        except OSError as error:
            raise Refused(f"{link} cannot be made: {error.strerror}. Run the hook as root.") from None
