"""Makes, expires and revokes tokens, signs sessions out, and enrols hosts."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.model import limits
from slotwise.model.access import ADMIN, Credential, NewToken, SignOuts, Token
from slotwise.model.errors import NameTaken, NotFound, Refused, Unauthorized
from slotwise.model.events import SERVER
from slotwise.model.records.registry import Change, Writes, deleting
from slotwise.state.fleet import Fleet

_JOIN_TOKEN_SECONDS = 86400


def create(fleet: Fleet, name: str, new_token: NewToken, now: datetime) -> Change:
    """Store a new token. The same secret under the same name changes nothing, so a retry is safe."""
    if (existing := fleet.credentials.get(name)) and existing.digest == new_token.digest:
        return Change()
    if existing or name in (ADMIN.name, SERVER):
        raise NameTaken(f"There is a token named {name!r}. Pick another name, or revoke that one first.")
    _require_unused_secret(fleet, new_token.digest)
    if len(fleet.credentials) >= limits.TOKENS:
        raise Refused(f"There are {limits.TOKENS:,} tokens, which is the limit. Revoke some.")
    lifetime_seconds = new_token.expires_in or (_JOIN_TOKEN_SECONDS if new_token.role == "join" else None)
    token = Token(
        name,
        new_token.role,
        new_token.project,
        new_token.host,
        now,
        now + timedelta(seconds=lifetime_seconds) if lifetime_seconds else None,
    )
    return Change(credentials={name: Credential(token, new_token.digest)})


def find(fleet: Fleet, name: str) -> Token:
    if name not in fleet.credentials:
        raise NotFound(f"There is no token {name!r}. `slotwise tokens` lists them.")
    return fleet.credentials[name].token


def revoke(fleet: Fleet, name: str) -> Change:
    return Change(credentials=deleting([find(fleet, name).name]), sign_outs=deleting([name]))


def count_down(fleet: Fleet, served_seconds: float) -> Change:
    """Start the terms of new tokens, and expire the tokens whose terms have been served.

    A token is also refused once its date has passed, but that alone would let a clock that is set back
    revive it.
    """
    changed: Writes[Credential] = {}
    for name, credential in fleet.credentials.items():
        token = credential.token
        if token.expired or not (token.expires_at and token.created_at):
            continue
        if credential.due is None:
            term = token.expires_at - token.created_at
            changed[name] = replace(credential, due=served_seconds + term.total_seconds())
        elif credential.due <= served_seconds:
            changed[name] = replace(credential, token=replace(token, expired=True))
    return Change(credentials=changed)


def sign_out(fleet: Fleet, name: str, expiry: int, session: str) -> Change:
    """Record that a console session has ended.

    Only the latest sign-outs are listed. To forget an older one, all sessions that expire no later are ended.
    """
    earlier = fleet.sign_outs.get(name, SignOuts())
    sessions = sorted({*earlier.sessions, (expiry, session)})
    forgotten = sessions[: -limits.SIGN_OUTS]
    ended_through = max([earlier.through, *(forgotten_expiry for forgotten_expiry, _ in forgotten)])
    return Change(sign_outs={name: SignOuts(tuple(sessions[-limits.SIGN_OUTS :]), ended_through)})


def enrol(fleet: Fleet, join_token: Token, digest: str, now: datetime) -> Change:
    """Turn a join token into its host's agent token, under the same name and with the agent's own secret."""
    if join_token.name not in fleet.credentials or fleet.credentials[join_token.name].token != join_token:
        raise Unauthorized("The join token has been used or revoked. Make another: slotwise tokens create")
    _require_unused_secret(fleet, digest)
    agent_token = Token(join_token.name, "agent", host=join_token.host, created_at=now)
    return Change(credentials={join_token.name: Credential(agent_token, digest)})


def _require_unused_secret(fleet: Fleet, digest: str) -> None:
    if digest in fleet.tokens:
        raise NameTaken("That secret is already a token's. Make a new one.")
