"""The ways to know a caller that need no Keystone."""

import hmac
from collections.abc import Mapping

from slotwise.api.placement.settings import Credentials


class AdminToken:
    """`X-Auth-Token` carries Slotwise's own token, whose holder may do anything."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()

    async def identify(self, headers: Mapping[str, str]) -> Credentials | None:
        return {} if hmac.compare_digest(headers.get("x-auth-token", "").encode(), self._token) else None

    def permits(self, caller: Credentials, rule: str, target: Credentials) -> bool:
        return True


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
