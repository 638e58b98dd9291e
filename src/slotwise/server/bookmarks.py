"""Lets agents show a server that its ledger has gone back, as when a snapshot of its disk was put back.

Such a ledger looks like one whose machine lost power, so the evidence must come from another machine. With
its orders, each agent gets a bookmark of the ledger's version. It keeps that, and shows it with each call.
"""

import secrets
import time
from contextlib import suppress
from functools import partial

from slotwise.model.access import BOOKMARKS_KEPT
from slotwise.model.errors import Unavailable
from slotwise.server.write_path import Ledger
from slotwise.store import bookmarks
from slotwise.store.restore_detection import Version
from slotwise.store.store import Store

_ISSUE_SECONDS = 1  # A new bookmark takes a commit, so all agents get the same one for this long.
_REMEMBERED_BOOKMARKS = 4096


class Bookmarks:
    """Issues and checks bookmarks for one run of a server."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._issuer = ledger, secrets.token_hex(8)
        self._newest: str | None = None
        self._newest_version: Version | None = None
        self._next_issue_at = 0.0
        self._checked: set[str] = set()  # What a running server has once seen, it cannot lose unnoticed.

    async def issue(self) -> str | None:
        """Return the newest bookmark, if the database has taken one yet."""
        version, now = self._ledger.version, time.monotonic()
        if version != self._newest_version and now >= self._next_issue_at:
            self._next_issue_at = now + _ISSUE_SECONDS
            with suppress(Unavailable):  # The agent must get its orders all the same.
                text = await self._ledger.run_on_store(partial(Store.issue_bookmark, issuer=self._issuer))
                self._newest, self._newest_version = text, version
                self._note_checked(text)
        return self._newest

    async def check(self, texts: str) -> bool:
        """Treat the ledger as restored if it has lost any of these bookmarks, which commas separate.

        Return whether any of them is this ledger's.

        The caller need have no token, since its token may be among what was lost. So only a bookmark that is
        signed with the secret that this server started with reaches the database.
        """
        shown = texts.split(",")[:BOOKMARKS_KEPT]
        for text in shown:
            if text not in self._checked and bookmarks.verify(text, self._ledger.first_secret):
                await self._ledger.run_on_store(partial(Store.notice_lost_bookmark, text=text))
                # Another call may have just recorded the restore, which memory must have before this goes on.
                await self._ledger.check_head()
                self._note_checked(text)
        return not self._checked.isdisjoint(shown)

    def _note_checked(self, text: str) -> None:
        if len(self._checked) >= _REMEMBERED_BOOKMARKS:
            self._checked.clear()
        self._checked.add(text)
