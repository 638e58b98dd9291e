"""Writes and reads the aliases by which a domain's devices are known as Slotwise's.

libvirt keeps an alias that starts with `ua-`, has only letters, digits, `_` and `-`, and is the only one of
its name in the domain. A `<hostdev>` has no other place for text of ours.
"""

import re
from typing import NamedTuple

from slotwise.model.errors import BadInput

ALIAS_PREFIX = "ua-slotwise-"
_CLAIM_PREFIX = f"{ALIAS_PREFIX}claim-"  # deploy/libvirt-hook looks for this text.
_CLAIM_ALIAS = re.compile(rf"{_CLAIM_PREFIX}([0-9A-Fa-f-]+)-replica-([0-9]{{1,9}})-.+")


class ReplicaReference(NamedTuple):
    """One replica of one claim. A later claim of the same name has another uuid."""

    claim_uuid: str
    replica_id: int


def build_claim_alias(replica: ReplicaReference, source_name: str) -> str:
    """Return the alias that ties a device to its replica. The name of its source makes it unique."""
    return f"{_CLAIM_PREFIX}{replica.claim_uuid}-replica-{replica.replica_id}-{source_name}"


def read_claim_alias(alias: str) -> ReplicaReference | None:
    """Return the replica that an alias names, or None if it names no claim."""
    if not alias.startswith(_CLAIM_PREFIX):
        return None
    if not (match := _CLAIM_ALIAS.fullmatch(alias)):
        raise BadInput(
            f"The domain's alias {alias!r} names no replica of a claim. "
            "Replace its device with the <hostdev> from: slotwise attach CLAIM"
        )
    return ReplicaReference(match[1], int(match[2]))
