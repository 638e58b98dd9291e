"""The methods of `Client` that manage tokens, quotas, allowances and profiles, and check the ledger."""

from collections.abc import Iterator, Mapping

from slotwise.client import local_files
from slotwise.client.calls.base import BaseClient, Document, item_path
from slotwise.model.access import NewToken, Role, Token, digest_of
from slotwise.model.answers import Page, Verdict
from slotwise.model.networks import Allowance, ProjectAllowance
from slotwise.model.profiles import Profile
from slotwise.model.quotas import DefaultQuota, Quota, QuotaStatus
from slotwise.model.requests import Request
from slotwise.model.restore_safeguards import Unconfirmed


class AdministrationCalls(BaseClient):
    def create_token(
        self,
        name: str,
        role: Role,
        *,
        project: str | None = None,
        host: str | None = None,
        expires_in: int | None = None,
    ) -> str:
        """Create a token, and return its secret. `expires_in` is in seconds.

        The secret cannot be fetched later, because the server is sent only its digest.
        """
        secret = local_files.generate_secret()
        token = NewToken(role, digest_of(secret), project, host, expires_in)
        self._transport.call(Token, "PUT", item_path("tokens", name), token)
        return secret

    def tokens(self) -> Iterator[Token]:
        return self._iterate_pages(Page[Token], "/v1/tokens", {})

    def revoke_token(self, name: str) -> None:
        self._transport.send("DELETE", item_path("tokens", name))

    def set_quota(
        self,
        project: str,
        limits: Mapping[str, int],
        *,
        priority: int = 0,
        max_duration: int | None = None,
        exempt: bool = False,
    ) -> QuotaStatus:
        """Replace a project's quota.

        `limits` are keyed by `CLASS` or `CLASS:TYPE`. `priority` is the highest that members may ask for.
        `max_duration` is the longest that a claim may last, in seconds. The default quota gives the limits
        and the duration that are left out, unless the project is `exempt`.
        """
        quota = Quota(dict(limits), priority, max_duration=max_duration, exempt=exempt)
        return self._transport.call(QuotaStatus, "PUT", item_path("quotas", project), quota)

    def quotas(self) -> Iterator[QuotaStatus]:
        return self._iterate_pages(Page[QuotaStatus], "/v1/quotas", {})

    def remove_quota(self, project: str) -> None:
        self._transport.send("DELETE", item_path("quotas", project))

    def set_default_quota(self, limits: Mapping[str, int], *, max_duration: int | None = None) -> QuotaStatus:
        """Replace the limits and the longest duration of the projects that have none of their own."""
        quota = DefaultQuota(dict(limits), max_duration)
        return self._transport.call(QuotaStatus, "PUT", "/v1/default-quota", quota)

    def default_quota(self) -> QuotaStatus:
        return self._transport.call(QuotaStatus, "GET", "/v1/default-quota")

    def remove_default_quota(self) -> None:
        self._transport.send("DELETE", "/v1/default-quota")

    def set_allowance(self, project: str, allowance: Allowance | Document) -> ProjectAllowance:
        """Replace the network settings that a project's claims may have."""
        return self._transport.call(ProjectAllowance, "PUT", item_path("allowances", project), allowance)

    def allowances(self) -> Iterator[ProjectAllowance]:
        return self._iterate_pages(Page[ProjectAllowance], "/v1/allowances", {})

    def remove_allowance(self, project: str) -> None:
        self._transport.send("DELETE", item_path("allowances", project))

    def set_profile(self, name: str, request: Request | Document) -> Profile:
        """Store a request under a name, which other requests can then give as their `profile`."""
        return self._transport.call(Profile, "PUT", item_path("profiles", name), request)

    def profiles(self) -> Iterator[Profile]:
        return self._iterate_pages(Page[Profile], "/v1/profiles", {})

    def remove_profile(self, name: str) -> None:
        self._transport.send("DELETE", item_path("profiles", name))

    def verify(self) -> Verdict:
        """Check the ledger's invariants, and one server's memory against the database."""
        return self._transport.call(Verdict, "POST", "/v1/verification")

    def unconfirmed(self) -> Unconfirmed:
        """Return the hosts and tokens that have been out of use since the ledger was restored."""
        return self._transport.call(Unconfirmed, "GET", "/v1/restore")

    def confirm_restore(self, *, tokens_only: bool = False) -> Unconfirmed:
        """Put the unconfirmed hosts and tokens back in use, or only the tokens, and return them."""
        return self._transport.call(Unconfirmed, "POST", "/v1/restore/confirmation", tokens_only=tokens_only)
