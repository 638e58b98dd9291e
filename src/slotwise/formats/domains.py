"""Reads the options with which a replica is made into a whole VM."""

from slotwise.formats.fields import UNSTORABLE, Field
from slotwise.model import limits
from slotwise.model.domains import MAX_DOMAIN_BYTES, DomainOptions


def read_domain_options(field: Field) -> DomainOptions:
    readers = {
        "replica": lambda replica: replica.integer(0, limits.AMOUNT),
        "into": _read_domain_text,
        "release_on_shutdown": Field.boolean,
    }
    return DomainOptions(**field.allow_only_keys(*readers).read_optional(readers))


def _read_domain_text(field: Field) -> str:
    text = field.value
    if not isinstance(text, str) or UNSTORABLE.search(text):
        raise field.error(
            "is not a libvirt domain. Give the text that `virsh dumpxml --inactive --security-info` prints."
        )
    if len(text.encode()) > MAX_DOMAIN_BYTES:
        raise field.error(f"is over {MAX_DOMAIN_BYTES >> 20} MiB. Shorten the domain's metadata.")
    return text
