"""The changes that withhold hosts and tokens after a restore, and that put them back in use."""

from collections.abc import Iterable

from msgspec.structs import replace

from slotwise.model.access import Credential, Token
from slotwise.model.base import Value
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid, deleting, written
from slotwise.model.records.restores import Restore


class Unconfirmed(Value, frozen=True):
    """What stays out of use after a restore, until an admin confirms it."""

    hosts: tuple[str, ...]
    tokens: tuple[Token, ...]


def withhold_after_restore(stored: Change, revision: int) -> Change:
    """Return the change that withholds all that a restored copy of the ledger may be wrong about.

    Since the copy was made, any device may have been granted, any claim have become ready or been renewed,
    and any token have been revoked.
    """
    providers = written(stored.providers)
    reported = {provider.root for provider in providers if provider.reported}
    roots = (
        (root, _withheld_root(root)) for root in providers if root.uuid in reported or root.management.agent
    )
    return replace(
        withhold_tokens(written(stored.credentials)),
        restores={str(revision): Restore(revision)},
        providers=by_uuid(new for old, new in roots if new != old),
        progressed=tuple(
            claim.with_preparation(deadline=None).with_lifetime(expires_at=None)
            for claim in written(stored.consumers)
            if claim.preparation.deadline or claim.lifetime.expires_at
        ),
    )


def confirm_restores(
    providers: Iterable[Provider], credentials: Iterable[Credential], restores: Iterable[str]
) -> Change:
    """Return the change that confirms the restores, and puts all hosts and tokens back in use."""
    return replace(
        confirm_tokens(credentials),
        restores=deleting(restores),
        providers=by_uuid(
            root.with_management(unconfirmed=False) for root in providers if root.management.unconfirmed
        ),
    )


def withhold_tokens(credentials: Iterable[Credential]) -> Change:
    return _mark_tokens(credentials, unconfirmed=True)


def confirm_tokens(credentials: Iterable[Credential]) -> Change:
    """Return the change that puts only the tokens back in use.

    The restore itself stays unconfirmed, so a host that is first reported later is withheld too.
    """
    return _mark_tokens(credentials, unconfirmed=False)


def find_unconfirmed(providers: Iterable[Provider], credentials: Iterable[Credential]) -> Unconfirmed:
    """List the hosts and tokens that are withheld."""
    tokens = (credential.token for credential in credentials if credential.token.unconfirmed)
    return Unconfirmed(
        tuple(sorted(root.name for root in providers if root.management.unconfirmed)),
        tuple(sorted(tokens, key=lambda token: token.name)),
    )


def _withheld_root(root: Provider) -> Provider:
    """Mark a host's agent as silent, and the host as unconfirmed unless its agent can vouch for it.

    Only a managed host's agent keeps a journal of its grants, and so can do that once it is heard.
    """
    return root.with_management(
        agent="silent" if root.management.agent else None,
        unconfirmed=root.management.unconfirmed or not (root.management.managed and root.management.agent),
    )


def _mark_tokens(credentials: Iterable[Credential], *, unconfirmed: bool) -> Change:
    """Mark tokens, and start their terms again, since a restored ledger may count served time anew."""
    changed = tuple(
        replace(credential, token=replace(credential.token, unconfirmed=unconfirmed), due=None)
        for credential in credentials
        if credential.token.unconfirmed != unconfirmed
    )
    return Change(credentials={credential.token.name: credential for credential in changed})
