"""Tokens, their roles, and the console sessions that have been ended."""

import hashlib
from datetime import datetime
from typing import Literal, get_args

from slotwise.model.base import Value

Role = Literal["admin", "member", "reader", "agent", "join"]
ROLES: tuple[Role, ...] = get_args(Role)
BOOKMARK_HEADER = "Slotwise-Bookmark"  # It carries the signed version of the ledger that an agent last saw.
BOOKMARKS_KEPT = 4
REPEAT_HEADER = "Slotwise-Repeat"  # With `true`, a report is only confirmed as the last, and never stored.


class Token(Value, frozen=True):
    """A named token, without its secret. A `member` has a `project`; `agent` and `join` have a `host`.

    One that is `unconfirmed` is refused, because a restore may have undone its revocation. One that is
    `expired` has been served for its whole term, and is refused whatever the clock says.
    """

    name: str
    role: str
    project: str | None = None
    host: str | None = None
    created_at: datetime | None = None
    expires_at: datetime | None = None
    unconfirmed: bool = False
    expired: bool = False


class SignOuts(Value, frozen=True):
    """The console sessions of one token that have been ended, each as its expiry and its id.

    The list is bounded, so those that have left it are ended with all that expire `through` then.
    """

    sessions: tuple[tuple[int, str], ...] = ()
    through: int = 0

    def has_ended(self, expiry: int, session: str) -> bool:
        return expiry <= self.through or (expiry, session) in self.sessions


class NewToken(Value, frozen=True):
    """A request for a token.

    The caller makes the secret and sends only its SHA-256, so it never travels, and a retry is safe.
    """

    role: Role
    digest: str
    project: str | None = None
    host: str | None = None
    expires_in: int | None = None  # In seconds.


class Enrolment(Value, frozen=True):
    """The SHA-256 of the secret that an agent will use from now on."""

    digest: str


class Credential(Value, frozen=True):
    """What the ledger keeps of a token."""

    token: Token
    digest: str
    due: float | None = None
    """The seconds that the ledger will have been served when the token's term ends."""


# No child process inherits these.
SECRET_VARIABLES = ("SLOTWISE_TOKEN", "SLOTWISE_JOIN_TOKEN", "SLOTWISE_AGENTS_TOKEN", "PGPASSWORD")
ADMIN = Token("admin", "admin")  # Servers are started with its secret.
AGENTS = Token("(agents)", "agent")  # It is valid for any host, since a DaemonSet's pods share their secrets.


def digest_of(secret: str) -> str:
    """Return the SHA-256 of a secret. Secrets are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
