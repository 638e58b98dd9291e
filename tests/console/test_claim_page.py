import html
import re
from contextlib import closing
from uuid import uuid4

import pytest

from slotwise import Client
from slotwise.client.agent_client import AgentClient
from slotwise.console.rendering import _templates
from slotwise.model.orders import Outcome, Progress
from tests.console.test_fabric_page import words
from tests.console.test_sessions_and_forms import fields_of, send, session
from tests.support.memory import GPU, ask, device, host
from tests.support.two_spines import WHOLE_HOST, two_spines


@pytest.mark.parametrize("attach", ["vm", "container"])
def test_a_vms_claim_shows_its_whole_domain(server, client, attach):
    client.report(host("h", device("0000:3b:00.0", GPU, numa=1)))
    client.claim("job", ask(gpu=GPU) | {"attach": attach})
    with session(server) as http:
        page = http.get("claim", params={"project": "default", "name": "job"}).text
    assert "CDI spec" in page and "<domain" not in page
    if attach == "vm":
        assert client.domain("job").xml.strip() in html.unescape(page)
    else:
        assert "libvirt domain" not in page


def press_replace(http):
    fields = fields_of(http.get("claim?name=job")) | {"name": "job", "do": "replace"}
    return send(http, "claim", fields, follow_redirects=True)


def test_replace_says_where_a_rank_went_or_what_is_in_the_way(server, client):
    with two_spines(client), session(server) as http:
        hosts = {"rules": [{"same": "leaf"}], "where": {"spine": "s0"}}
        claim = client.claim("job", WHOLE_HOST | {"replicas": 4, "spares": 1, "hosts": hosts})
        first, second, _, spare = (replica.host for replica in claim.replicas)
        text = words(http.get("claim?name=job"))
        assert "spine 1 leaf 1 Ranks 3 Spares 1 Its span was proved" in text and "Replace" not in text
        assert f"on {second} rank 1" in text and f"on {spare} spare" in text

        client.set_fault(first, "gpu0", "hot")
        with session(server, client.create_token(str(uuid4()), "reader")) as reader:
            assert "Replace" not in words(reader.get("claim?name=job"))
        assert f"Rank 0 went from {first} to {spare}." in words(press_replace(http))
        assert client.get_claim("job").replicas[0].host == spare

        client.set_fault(second, "gpu0", "hot")
        before, refusal = client.get_claim("job"), press_replace(http)
        assert refusal.status_code == 409 and re.search('"alert">Nothing has changed.*leaf', refusal.text)
        assert client.get_claim("job") == before


def test_on_managed_hosts_a_replacement_shows_as_under_way(user):
    def prepare(name):
        orders = link.orders(name)
        done = (Outcome(*order.unit.key, order.goal, "done", None, order.attempt) for order in orders.orders)
        link.send_progress(name, Progress(orders.version, tuple(done)))

    with (
        user.serving(),
        Client(user.url, token=user.token) as client,
        closing(AgentClient(user.url, user.token)) as link,
        session(user) as http,
    ):
        for name in "ab":
            client.report(host(name, device("gpu0", GPU), managed=True))
            prepare(name)
        old = client.claim("job", ask(g=GPU)).replicas[0].host
        (new,) = {"a", "b"} - {old}
        prepare(old)
        client.set_fault(old, "gpu0", "hot")
        text = words(press_replace(http))
        assert f"Rank 0 goes, once it is prepared, from {old} to {new}." in text
        assert "1 replica will be replaced" in text and "Replace " not in text
        prepare(new)
        assert "will be replaced" not in http.get("claim?name=job").text


@pytest.mark.parametrize(("least_span", "shown"), [(True, "was proved"), (False, "not proved"), (None, "^$")])
def test_a_span_is_called_the_least_only_if_that_was_proved(least_span, shown):
    macros = _templates.get_template("macros.html").module
    assert re.search(shown, macros.least_span({"least_span": least_span}))
