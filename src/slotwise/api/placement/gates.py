"""The ways to know a caller that need no Keystone."""

from collections.abc import Mapping

from slotwise.api.placement.settings import Credentials
from slotwise.control.callers import Callers


class OwnTokens:
    """`X-Auth-Token` carries a token of Slotwise's. Only admins and readers have business here."""

    def __init__(self, callers: Callers) -> None:
        self._callers = callers

    async def identify(self, headers: Mapping[str, str]) -> Credentials | None:
        token = await self._callers.identify(headers.get("x-auth-token", ""))
        return {"user_id": token.name, "role": token.role} if token else None

    def permits(self, caller: Credentials, rule: str, target: Credentials) -> bool:
        only_reads = rule.rpartition(":")[2] in ("list", "show", "usages")
        return caller["role"] == "admin" or (caller["role"] == "reader" and only_reads)


async def take_their_word(headers: Mapping[str, str]) -> Credentials | None:
    """`noauth2`, for tests: the token is USER[:PROJECT], and other headers give the rest."""
    if "x-auth-token" not in headers:
        return None
    user, _, project = headers["x-auth-token"].partition(":")
    system = headers.get("openstack-system-scope")
    roles = headers.get("x-roles", "admin" if user == "admin" else "")
    return {
        "user_id": user,
        "project_id": headers.get("x-project-id") or (None if system else project or user),
        "domain_id": headers.get("x-domain-id"),
        "system_scope": system,
        "roles": [role.strip() for role in roles.split(",")],
    }
