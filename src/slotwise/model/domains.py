"""A replica as a whole VM: what a caller asks for, and what comes back."""

from slotwise.model.base import Value

MAX_DOMAIN_BYTES = 2**20  # This bounds the XML to merge into.


class DomainOptions(Value, frozen=True):
    """Which replica to make a VM of. Without a `replica`, it is the first.

    `into` is the XML of a libvirt domain to merge it into. With `release_on_shutdown`, the domain asks the
    libvirt hook to release the claim when it stops. Without it, `into` keeps what it asked for this claim.
    """

    replica: int | None = None
    into: str | None = None
    release_on_shutdown: bool | None = None


class Domain(Value, frozen=True, omit_defaults=False):
    """A VM for one replica: as the `xml` of a libvirt domain, and as the arguments of plain `qemu`.

    QEMU cannot pin its own threads. So `vcpu_pins` has the host CPUs of each vCPU, and `cpuset` those of the
    whole process. They are empty where the host reports none. `notes` say what was assumed or left out.
    """

    host: str
    xml: str
    qemu: tuple[str, ...]
    cpuset: str
    vcpu_pins: tuple[str, ...]
    notes: tuple[str, ...]
