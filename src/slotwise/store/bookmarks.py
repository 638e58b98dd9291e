"""Issues bookmarks, and tells whether the ledger has lost one.

A *bookmark* is a version of the ledger, signed with the ledger's secret so that nobody can make one up. Its
*issuer* is one run of one server, which first writes that revision into a row of its own. Nothing else writes
that row. So if the ledger goes back while no server runs, the row stays behind the bookmark for good, however
far the ledger then moves on.

A restore gives the ledger a new secret. That voids the older bookmarks, whose loss it has accounted for.
"""

import hashlib
import secrets

import msgspec
import sqlalchemy as sa
from itsdangerous import BadSignature, Signer, base64_decode, base64_encode

from slotwise.model.base import Value
from slotwise.store.restore_detection import Version
from slotwise.store.schema import bookmarks, head


class Bookmark(Value, frozen=True, array_like=True):
    issuer: str
    version: Version


def read_secret(connection: sa.Connection) -> str:
    return str(connection.scalar(sa.select(head.c.ledger)))


def issue(connection: sa.Connection, bookmark: Bookmark) -> str:
    """Record a bookmark, and return it as `SERIES.PAYLOAD.SIGNATURE`. Each secret has a series of its own."""
    row = {"issuer": bookmark.issuer, "revision": bookmark.version.revision}
    if not connection.execute(
        sa.update(bookmarks).where(bookmarks.c.issuer == bookmark.issuer), row
    ).rowcount:
        connection.execute(sa.insert(bookmarks), row)
    signer = _signer(read_secret(connection))
    series = signer.get_signature("series")[:8]
    return signer.sign(b"%b.%b" % (series, base64_encode(msgspec.json.encode(bookmark)))).decode()


def verify(text: str, secret: str) -> Bookmark | None:
    """Return the bookmark in this text, unless it was not signed with this secret."""
    try:
        _, payload = _signer(secret).unsign(text).split(b".")
    except BadSignature:
        return None
    return msgspec.json.decode(base64_decode(payload), type=Bookmark)


def is_recorded(connection: sa.Connection, bookmark: Bookmark) -> bool:
    query = sa.select(bookmarks.c.revision).where(bookmarks.c.issuer == bookmark.issuer)
    revision = connection.scalar(query)
    return revision is not None and revision >= bookmark.version.revision


def void_all(connection: sa.Connection) -> None:
    connection.execute(sa.update(head), {"ledger": secrets.token_hex(16)})
    connection.execute(sa.delete(bookmarks))


def _signer(secret: str) -> Signer:
    return Signer(secret, salt="bookmark", digest_method=hashlib.sha256)
