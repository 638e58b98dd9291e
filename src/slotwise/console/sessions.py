"""A session is a signed cookie that names a token. It holds no secret, and any server can check it."""

import hashlib
import secrets
import time
from typing import NamedTuple

from itsdangerous import BadData, BadSignature, Signer, URLSafeSerializer

from slotwise.model.access import ADMIN, Token
from slotwise.server.authentication import TokenAuthenticator

SESSION_SECONDS = 12 * 3600
_LINK_SECONDS = 3600


class ConsoleSession(NamedTuple):
    """One sign-in. The ledger records a sign-out by the session's `expiry`, in Unix time, and its `id`."""

    caller: Token
    expiry: int
    id: str


class Sessions:
    """Issues and checks session cookies, the CSRF tokens of their forms, outcomes, and sign-in links.

    The signing key comes from the admin's secret, so servers that share that accept each other's cookies.
    """

    def __init__(self, callers: TokenAuthenticator, admin_secret: str) -> None:
        self._callers, self._admin_secret = callers, admin_secret
        self._csrf_signer = self._signer("csrf")
        self._link_deadlines: dict[str, float] = {}

    def new_link_code(self) -> str:
        """Return a code that signs in as the admin, once, on this server."""
        code = secrets.token_urlsafe(24)
        self._link_deadlines[code] = time.monotonic() + _LINK_SECONDS
        return code

    def redeem_link_code(self, code: str) -> Token | None:
        return ADMIN if self._link_deadlines.pop(code, 0) > time.monotonic() else None

    def cookie_for(self, token: Token) -> str:
        """Start a session, and return its cookie."""
        payload = f"{token.name}:{int(time.time()) + SESSION_SECONDS}:{secrets.token_hex(8)}"
        return self._cookie_signer(token).sign(payload).decode()

    def session_of(self, cookie: str) -> ConsoleSession | None:
        """Return the cookie's session, unless it is forged or has ended. A session ends with its token."""
        if (token := self._callers.token_named(cookie.partition(":")[0])) is None:
            return None
        try:
            payload = self._cookie_signer(token).unsign(cookie).decode()
        except BadSignature:
            return None
        _, expiry, session_id = payload.split(":")
        session = ConsoleSession(token, int(expiry), session_id)
        has_signed_out = self._callers.has_signed_out(token.name, session.expiry, session.id)
        return None if has_signed_out or session.expiry <= time.time() else session

    def csrf_token_for(self, cookie: str) -> str:
        return self._csrf_signer.get_signature(cookie).decode()

    def is_valid_csrf_token(self, cookie: str, csrf_token: str) -> bool:
        return self._csrf_signer.verify_signature(cookie, csrf_token)

    def sign_outcome(self, cookie: str, outcome: str) -> str:
        """Pack what an action did for a URL, in a way that only this session can show."""
        return self._outcome_serializer(cookie).dumps(outcome)

    def read_outcome(self, cookie: str, signed: str) -> str | None:
        try:
            return str(self._outcome_serializer(cookie).loads(signed))
        except BadData:
            return None

    def _outcome_serializer(self, cookie: str) -> URLSafeSerializer:
        return URLSafeSerializer(self._signer(f"outcome {cookie}").derive_key())

    def _cookie_signer(self, token: Token) -> Signer:
        # With the token's digest in the key, a later token of the same name does not revive the session.
        return self._signer(f"session {self._callers.digest_of(token)}")

    def _signer(self, purpose: str) -> Signer:
        return Signer(
            self._admin_secret, salt=f"console {purpose}", key_derivation="hmac", digest_method=hashlib.sha256
        )
