"""What a host's own token may read and release of claims."""

from contextlib import closing

import httpx
import pytest
from msgspec.structs import replace

from slotwise import NotFound, Refused
from slotwise.client.agent_client import AgentClient
from tests.support.memory import GPU, ask, gpus, host
from tests.support.placement import holding, ident

SPREAD = ask(g=GPU) | {"replicas": 2, "hosts": {"rules": [{"distinct": "host"}]}}


@pytest.fixture
def token_of_a(client):
    for name in "ab":
        client.report(host(name, *gpus(2)))
    yield client.create_token("agent-a", "agent", host="a")
    client.revoke_token("agent-a")


@pytest.fixture
def agent_of_a(server, token_of_a, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with closing(AgentClient(server.url, token_of_a)) as agent:
        yield agent


def test_a_host_neither_sees_nor_releases_the_replica_of_another(client, agent_of_a):
    client.project = "lab"
    claim = client.claim("gang", SPREAD)
    ours, theirs = sorted(claim.replicas, key=lambda replica: replica.host)
    for call in (agent_of_a.replica, agent_of_a.release_replica):
        with pytest.raises(NotFound) as refusal:
            call("a", claim.uuid, theirs.id)
        assert "gang" not in refusal.value.detail
    seen = agent_of_a.replica("a", claim.uuid.upper(), ours.id)
    assert (seen.claim, seen.project, seen.assignments) == ("gang", "lab", ours.assignments)
    agent_of_a.release_replica("a", claim.uuid, ours.id)
    assert client.get_claim("gang").replicas == (replace(theirs, rank=0),)


def test_a_repeated_release_spares_a_later_replica_with_the_same_id(server, client, token_of_a):
    uuid = client.claim("gang", ask(g=GPU) | {"replicas": 2, "hosts": {"where": {"host": "a"}}}).uuid
    headers = {"Authorization": f"Bearer {token_of_a}", "Idempotency-Key": uuid}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        for replicas_left in (1, 2):
            assert http.delete("/v1/hosts/a/replica", params={"claim": uuid, "id": 1}).status_code == 204
            assert len(client.get_claim("gang").replicas) == replicas_left
            assert [replica.id for replica in client.resize("gang", 2).replicas] == [0, 1]


def test_what_nova_allocated_is_not_the_hosts_to_release(api, client, agent_of_a):
    api.ok("PUT", f"/allocations/{ident('guest')}", holding({api.uuid("a_dev_gpu0"): {"PGPU": 1}}))
    with pytest.raises(Refused, match="through Placement"):
        agent_of_a.release_replica("a", ident("guest"), 0)
