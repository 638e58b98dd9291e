"""Withholds what a snapshot could be wrong about, after an outage from which no agent has returned."""

from collections.abc import Sequence

from msgspec.structs import replace

from slotwise.ledger.agent_progress import mark_silent
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.records.restores import Restore
from slotwise.model.restore_safeguards import confirm_restores, withhold_tokens
from slotwise.state.fleet import Fleet
from slotwise.state.index import index_keys


def suspect_restore(fleet: Fleet, absent_hosts: Sequence[str], revision: int) -> Change:
    """Mark the absent agents as silent, and withhold people's tokens and the hosts that have no agent.

    Agents' tokens stay in use, since an agent is what ends this.
    """
    without_agents = (
        host.root_provider.with_management(unconfirmed=True)
        for host in fleet.hosts.walk(fleet.hosts.facts.hosts(index_keys.AGENT, None))
        if host.root_provider.reported
    )
    return replace(
        withhold_tokens(
            credential for credential in fleet.credentials.values() if credential.token.role != "agent"
        ),
        providers=mark_silent(fleet, absent_hosts).providers | by_uuid(without_agents),
        restores={f"{revision}?": Restore(revision, is_suspected=True)},
    )


def vouch(fleet: Fleet, host: str) -> Change:
    """End a suspicion, now that an agent which was absent has shown a bookmark that the ledger still has."""
    if not fleet.restores or not all(restore.is_suspected for restore in fleet.restores.values()):
        return Change()
    if (state := fleet.hosts.get(host)) is None or state.root_provider.management.agent != "silent":
        return Change()
    return confirm_restores(fleet.providers.values(), fleet.credentials.values(), fleet.restores)
