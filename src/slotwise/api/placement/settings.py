"""How the API is set up. `config` fills this in from a placement.conf."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from slotwise.api.placement.cors import Cors

NOBODY = "00000000-0000-0000-0000-000000000000"

Credentials = dict[str, object]  # as oslo.policy reads them


class Gate(Protocol):
    """Who is calling, and what they may do."""

    async def identify(self, headers: Mapping[str, str]) -> Credentials | None:
        """None for a missing or wrong token. Raises `Unavailable` if that cannot be known."""

    def permits(self, caller: Credentials, rule: str, target: Credentials) -> bool: ...


class Settings(NamedTuple):
    gate: Gate
    challenge: str | None = None
    cors: Cors | None = None
    trust_proxy: bool = False
    randomize: bool = False
    most_candidates: int | None = None
    unnamed_project: str = NOBODY
    unnamed_user: str = NOBODY
    notices: tuple[str, ...] = ()
