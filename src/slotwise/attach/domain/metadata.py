"""Writes and reads the element of a domain's `<metadata>` that names its claim."""

from xml.etree.ElementTree import Element

from slotwise.model.base import Value
from slotwise.model.errors import BadInput

CLAIM_NAMESPACE = "urn:slotwise:claim:1"
_NEVER, _ON_SHUTDOWN = "never", "on-shutdown"
_FIX = "Write it again with: slotwise attach CLAIM --into FILE"


class ClaimMetadata(Value, frozen=True):
    """The replica that a domain runs on, and whether the domain's shutdown releases the claim."""

    name: str
    project: str
    uuid: str
    replica: int = 0
    release_on_shutdown: bool = False


def build_claim_element(metadata: ClaimMetadata) -> Element:
    """Return the element to put inside `<metadata>`. It declares its own prefix, as libvirt requires."""
    attributes = {
        "xmlns:slotwise": CLAIM_NAMESPACE,
        "name": metadata.name,
        "project": metadata.project,
        "uuid": metadata.uuid,
        "replica": str(metadata.replica),
        "release": _ON_SHUTDOWN if metadata.release_on_shutdown else _NEVER,
    }
    return Element("slotwise:claim", attributes)


def read_claim_metadata(domain: Element) -> ClaimMetadata | None:
    """Return the claim that a domain names, or None if it names none.

    `domain` is what `ElementTree.fromstring` returns. Raises `BadInput` if the element is malformed.
    """
    element = domain.find(f"metadata/{{{CLAIM_NAMESPACE}}}claim")
    if element is None:
        return None
    for attribute in ("name", "project", "uuid"):
        if not element.get(attribute):
            raise BadInput(f"The domain's <slotwise:claim> has no {attribute}. {_FIX}")
    replica, release = element.get("replica", "0"), element.get("release", _NEVER)
    if not (replica.isascii() and replica.isdecimal() and len(replica) < 10):
        raise BadInput(f"The domain's <slotwise:claim> has replica={replica!r}, which is no number. {_FIX}")
    if release not in (_NEVER, _ON_SHUTDOWN):
        raise BadInput(
            f"The domain's <slotwise:claim> has release={release!r}. Write {_NEVER} or {_ON_SHUTDOWN}."
        )
    name, project, uuid = (element.attrib[attribute] for attribute in ("name", "project", "uuid"))
    return ClaimMetadata(name, project, uuid, int(replica), release == _ON_SHUTDOWN)


def asks_for_release(element: Element, claim_uuid: str) -> bool:
    """Return whether a `<slotwise:claim>` asks that shutdown release this very claim."""
    return (element.get("uuid"), element.get("release")) == (claim_uuid, _ON_SHUTDOWN)
