"""A member finds another project's dedicated host in no list, count or page."""

from uuid import uuid4

import pytest

from slotwise import Client, NotFound
from tests.console.test_sessions_and_forms import confirm, send, session
from tests.support.memory import GPU, ask, gpus, host


@pytest.fixture
def secret(client):
    """A member of `lab`. The host `private` is acme's, and `joint` is both projects'."""
    for name, count in (("shared", 1), ("private", 4), ("joint", 2)):
        client.report(host(name, *gpus(count), attributes={"leaf": name}))
    client.set_levels(["leaf"])
    client.dedicate("private", ["acme"])
    client.dedicate("joint", ["acme", "lab"])
    yield client.create_token(name := f"t{uuid4().hex}", "member", project="lab")
    client.revoke_token(name)


def test_the_api_lists_and_counts_only_open_hosts(server, client, secret):
    with Client(server.url, token=secret) as member:
        assert [(seen.name, seen.dedicated_to) for seen in member.hosts()] == [
            ("joint", ("lab",)),
            ("shared", ()),
        ]
        assert {device.host for device in member.devices()} == {"joint", "shared"}
        assert member.capacity(ask(g=GPU)).fits == 3
        assert [domain.hosts for domain in member.fabric_domains()] == [2, 1, 1]
        with pytest.raises(NotFound):
            member.get_host("private")
        member.claim("job", ask(g=GPU | {"count": 2}))
        client.dedicate("joint", ["acme"])
        assert member.get_host("joint").dedicated_to == () and len(list(member.devices(host="joint"))) == 2
        assert [seen.name for seen in member.hosts()] == ["shared"]
    assert client.get_host("joint").dedicated_to == ("acme",)


def test_no_page_names_the_host_or_its_owner(server, secret):
    with session(server, secret) as member, session(server) as admin:
        for page in ("", "hosts", "devices", "fabric"):
            assert ("private" in member.get(page).text, "private" in admin.get(page).text) == (False, True)
        assert member.get("host?name=private").status_code == 404
        assert "acme" not in member.get("host?name=joint").text
        assert (
            send(member, "host", {"name": "shared", "do": "dedicate", "projects": "lab"}).status_code == 403
        )
        confirm(admin, "host", {"name": "private", "do": "dedicate", "projects": ""})
        assert "private" in member.get("hosts").text
        send(admin, "host", {"name": "shared", "do": "dedicate", "projects": "b, a"})
        assert "It is dedicated to a, b." in admin.get("host?name=shared").text
