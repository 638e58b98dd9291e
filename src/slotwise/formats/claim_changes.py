"""Reads changes to claims: a batch, a resize, a move or a replacement."""

from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.formats.requests import read_requests
from slotwise.formats.slots import read_slot_set
from slotwise.model import limits
from slotwise.model.claim_changes import Batch, Move, Replacement, Resize


def read_batch(field: Field) -> Batch:
    """Read the claims to make and to release together, and the ETags that they must have."""
    field.allow_only_keys("claims", "release", "etags")
    claim_entries = field["claims"].entries(limits.REQUESTS_IN_A_PLAN)
    names = (read_name(name) for name, _ in claim_entries)
    requests = read_requests(request for _, request in claim_entries)
    claims = dict(zip(names, requests, strict=True))
    release = tuple(dict.fromkeys(read_name(item) for item in field["release"].items(limits.CLAIMS_LEFT_OUT)))
    if not (claims or release):
        raise field.error("changes nothing. Give `claims`, each a name and a request, or names to `release`.")
    etag_entries = field["etags"].entries(limits.REQUESTS_IN_A_PLAN + limits.CLAIMS_LEFT_OUT)
    return Batch(claims, release, {read_name(name): etag.optional_text() for name, etag in etag_entries})


def read_resize(field: Field) -> Resize:
    field.allow_only_keys("replicas", "remove")
    return Resize(field["replicas"].integer(1, limits.REPLICAS), _read_replica_ids(field["remove"]))


def read_move(field: Field) -> Move:
    """Read which replicas are to move, to which hosts, and which cells of which devices they must avoid."""
    field.allow_only_keys("replica_ids", "to", "avoid")
    avoid = {device.text(): read_slot_set(cells) for device, cells in field["avoid"].entries(limits.DEVICES)}
    if avoid and not field["to"].items():
        raise field["avoid"].error("names devices, but of no host. Give `to` as well.")
    return Move(
        replica_ids=_read_replica_ids(field["replica_ids"]),
        to=tuple(sorted({host.text() for host in field["to"].items()})),
        avoid=avoid,
    )


def read_replacement(field: Field) -> Replacement:
    field.allow_only_keys("replica_ids")
    return Replacement(_read_replica_ids(field["replica_ids"]))


def _read_replica_ids(field: Field) -> tuple[int, ...]:
    return tuple(sorted({item.integer(0, limits.AMOUNT) for item in field.items(limits.REPLICAS)}))
