"""Lets agents show a server that its ledger has gone back, as when a snapshot of its disk was put back.

Such a ledger looks like one whose machine lost power, so the evidence must come from another machine. With
its orders, each agent gets a *bookmark*: the ledger's version, signed so that no agent can make one up. The
agent keeps the newest, and shows it with each call.
"""

import hashlib
import secrets
from datetime import UTC, datetime
from functools import partial

import msgspec
from itsdangerous import BadSignature, Signer, base64_decode, base64_encode

from slotwise.model.base import Value
from slotwise.server.write_path import Ledger
from slotwise.store.restore_detection import Version
from slotwise.store.store import Store


class _Bookmark(Value, frozen=True, array_like=True):
    version: Version
    issued_at: datetime
    issuer: str


class Bookmarks:
    """Issues and checks bookmarks. They are signed with the ledger's own secret, so no other heeds them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._issuer = secrets.token_hex(8)  # This is new at each start of a server.

    def issue(self) -> str:
        bookmark = _Bookmark(self._ledger.version, datetime.now(UTC), self._issuer)
        return self._signer().sign(base64_encode(msgspec.json.encode(bookmark))).decode()

    async def check(self, text: str) -> None:
        """Treat the ledger as restored if it has lost the version that this bookmark names."""
        try:
            bookmark = msgspec.json.decode(base64_decode(self._signer().unsign(text)), type=_Bookmark)
        except BadSignature:
            return
        # A server notices by itself the loss of what it has served, and a restore withholds all there is.
        if bookmark.issuer == self._issuer or self._ledger.fleet.restores:
            return
        notice_loss = partial(Store.notice_loss, seen=bookmark.version, seen_at=bookmark.issued_at)
        if await self._ledger.run_on_store(notice_loss):
            await self._ledger.check_head()

    def _signer(self) -> Signer:
        return Signer(self._ledger.secret, salt="bookmark", digest_method=hashlib.sha256)
