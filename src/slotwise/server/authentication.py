"""Finds the token that a caller's secret belongs to."""

import hmac
from datetime import UTC, datetime

from slotwise.model.access import ADMIN, AGENTS, SignOuts, Token, digest_of
from slotwise.server.write_path import Ledger

AWAITS_CONFIRMATION = (
    "The token is out of use since the ledger was restored, or may have been. "
    "An admin puts it back with: slotwise confirm-restore --tokens"
)


class TokenAuthenticator:
    """Knows the ledger's tokens, and the two that a server is started with.

    Only `identify` asks the database. The other methods answer as of the last time that the ledger caught up.
    """

    def __init__(self, ledger: Ledger, admin_secret: str, agents_secret: str | None = None) -> None:
        self._ledger, self._admin_digest = ledger, digest_of(admin_secret)
        self._agents_digest = digest_of(agents_secret) if agents_secret else ""

    async def identify(self, secret: str, *, from_memory: bool = False) -> Token | None:
        """Return the token with this secret, or None if there is none that is usable now."""
        if hmac.compare_digest(digest := digest_of(secret), self._admin_digest):
            return ADMIN
        if hmac.compare_digest(digest, self._agents_digest):
            return AGENTS
        if secret and not from_memory:
            await self._ledger.catch_up()  # Another server may have just made or revoked it.
        return _if_usable(self._ledger.fleet.tokens.get(digest)) if secret else None

    def awaits_confirmation(self, secret: str) -> bool:
        """Return whether only an unconfirmed restore keeps this secret's token out of use."""
        token = self._ledger.fleet.tokens.get(digest_of(secret))
        return token is not None and token.unconfirmed and not _has_expired(token)

    def token_named(self, name: str) -> Token | None:
        """Return the usable token with this name, if there is one."""
        credential = self._ledger.fleet.credentials.get(name)
        return ADMIN if name == ADMIN.name else _if_usable(credential.token if credential else None)

    def has_signed_out(self, name: str, expiry: int, session: str) -> bool:
        """Return whether a console session of the token `name` has been ended."""
        return self._ledger.fleet.sign_outs.get(name, SignOuts()).has_ended(expiry, session)

    def digest_of(self, token: Token) -> str:
        return self._admin_digest if token is ADMIN else self._ledger.fleet.credentials[token.name].digest


def _if_usable(token: Token | None) -> Token | None:
    return None if token is None or token.unconfirmed or _has_expired(token) else token


def _has_expired(token: Token) -> bool:
    return token.expired or (token.expires_at is not None and token.expires_at <= datetime.now(UTC))
