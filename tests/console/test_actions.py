"""Outcomes and confirmations, without a browser."""

from tests.console.test_fabric_page import words
from tests.console.test_sessions_and_forms import WHOLE, fields_of, send, session
from tests.support.memory import GPU, ask, gpus, host


def test_only_the_session_that_acted_is_shown_the_outcome(server, client):
    client.report(host("h", *gpus(2)))
    with session(server) as acting, session(server) as other:
        link = server.url + send(acting, "host", {"name": "h", "do": "cordon"}).headers["location"]
        assert "Cordoned h." in acting.get(link).text
        assert 'id="outcome"' not in other.get(link).text + acting.get("host?name=h&done=Released").text


def test_a_form_that_is_sent_twice_succeeds_twice_and_acts_once(server, client):
    client.report(host("h", *gpus(4)))
    fields = {"name": "lab", "p0.name": "a", "p0.machines": "1", "p0.count0": "1", "p0.ware0": WHOLE}
    with session(server) as http:

        def send_twice(fields):
            for _ in range(2):
                assert send(http, "new", fields).status_code == 303
                yield client.get_claim("lab.a")

        first, again = send_twice(fields_of(http.get("new")) | fields)
        question = send(http, "new", fields_of(http.get("cluster?name=lab")) | {"p0.count0": "2"})
        replaced, once_more = send_twice(fields_of(question))
    assert first == again != replaced == once_more


def test_a_yes_does_not_cover_a_later_cluster_on_the_same_devices(server, client):
    client.report(host("h", *gpus(1)))
    client.claim("lab.a", ask(g=GPU))
    with session(server) as http:
        answer = fields_of(send(http, "cluster", {"name": "lab"}))
        client.release("lab.a")
        later = client.claim("lab.a", ask(g=GPU))
        assert "Release all of lab?" in words(send(http, "cluster", answer))
    assert client.get_claim("lab.a") == later


def test_a_move_is_not_called_a_release(server, client):
    for name in "ab":
        client.report(host(name, *gpus(1)))
    old = client.claim("job", ask(g=GPU)).replicas[0].host
    client.move("job")
    client.confirm_move("job")
    with session(server) as http:
        history = words(http.get("claim?name=job")).partition("History")[2]
    assert f"Gave up devices on {old}" in history
    assert not any(word in history for word in ("Released", "Grew", "Shrank"))


def test_a_sick_device_that_was_replaced_is_not_said_to_have_recovered(server, client):
    client.report(host("h", *gpus(2)))
    device = client.claim("job", ask(g=GPU)).replicas[0].assignments[0].device
    client.set_fault("h", device, "hot")
    with session(server) as http:
        send(http, "claim?name=job", fields_of(http.get("claim?name=job")) | {"do": "replace"})
        assert f"Recovered by leaving {device} on h" in words(http.get("claim?name=job"))
