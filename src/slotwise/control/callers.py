"""Whose token a secret is."""

import hmac
from datetime import UTC, datetime

from slotwise.control.ledger import Ledger
from slotwise.model.access import ADMIN, AGENTS, Token, digest_of


class Callers:
    def __init__(self, ledger: Ledger, admin_secret: str, agents_secret: str | None = None) -> None:
        self._ledger, self._admin = ledger, digest_of(admin_secret)
        self._agents = digest_of(agents_secret) if agents_secret else ""

    async def identify(self, secret: str, *, from_memory: bool = False) -> Token | None:
        if hmac.compare_digest(digest := digest_of(secret), self._admin):
            return ADMIN
        if hmac.compare_digest(digest, self._agents):
            return AGENTS
        if secret and not from_memory:
            await self._ledger.catch_up()  # another server may have just made or revoked it
        return _unexpired(self._ledger.fleet.tokens.get(digest)) if secret else None

    def named(self, name: str) -> Token | None:
        """As of the last catching up."""
        found = self._ledger.fleet.credentials.get(name)
        return ADMIN if name == ADMIN.name else _unexpired(found.token if found else None)

    def digest_of(self, token: Token) -> str:
        return self._admin if token is ADMIN else self._ledger.fleet.credentials[token.name].digest


def _unexpired(token: Token | None) -> Token | None:
    return None if token and token.expires_at and token.expires_at <= datetime.now(UTC) else token
