"""Ends and the default quota, through the commands, the client, Placement and the console."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from slotwise import BadInput, Client, Forbidden, OverQuota
from tests.console.test_fabric_page import words
from tests.console.test_sessions_and_forms import fields_of, send, session
from tests.support.memory import GPU, ask, gpus, host
from tests.support.placement import holding, ident
from tests.support.processes import eventually

ONE = ask(g=GPU)


@pytest.fixture
def fleet(client):
    client.report(host("h", *gpus(4)))
    yield
    client.remove_default_quota()
    client.remove_quota("lab")


def rows(text):
    return [line.split() for line in text.splitlines() if line.startswith(("lab", "(default)"))]


def test_setting_one_limit_leaves_the_others_with_the_default(fleet, slotwise, client):
    slotwise("quotas set --default PGPU=2")
    slotwise("quotas set --default --max-duration 8h")
    assert rows(slotwise("quotas set lab --priority 3")) == [
        ["lab", "PGPU", "0", "2", "(default)", "3", "8h", "(default)"]
    ]
    slotwise("quotas set --default PGPU=1 --max-duration 2h")
    (status,) = (quota for quota in client.quotas() if quota.project in ("lab", "*"))
    assert (status.limits, status.max_duration) == ({"PGPU": 1}, 7200)
    assert "quota leaves 1 PGPU" in slotwise("claim job PGPU=2 --project lab", expect=1)
    assert "last 2h" in slotwise("claim job PGPU --until +3h --project lab", expect=1)
    assert "last 2h" in slotwise("capacity PGPU --until +3h --project lab", expect=1)
    assert "lab is exempt" in slotwise("quotas set lab --exempt")
    assert "until" not in json.loads(slotwise("claim job PGPU=2 --project lab --json"))
    assert "the default quota now" in slotwise("quotas remove lab")
    for line in ("quotas set PGPU=1", "quotas set lab PGPU=1 --default", "quotas remove"):
        assert "either a project, or --default" in slotwise(line, expect=2)
    details = [event.detail for event in client.events() if event.kind == "default_quota.changed"]
    assert details[-1] == "PGPU=1 max_duration=2h"


def test_a_member_reads_the_default_and_extends_only_within_it(fleet, server, client):
    client.set_default_quota({"PGPU": 1}, max_duration=7200)
    with Client(server.url, token=client.create_token(str(uuid4()), "member", project="lab")) as member:
        assert member.default_quota().limits == {"PGPU": 1}
        with pytest.raises(Forbidden):
            member.remove_default_quota()
        claim = member.claim("job", ONE | {"until": "+1h"})
        latest = claim.created_at + timedelta(hours=2)
        assert member.set_end("job", latest).until == latest
        for too_late in (latest + timedelta(seconds=1), None):
            with pytest.raises(OverQuota):
                member.set_end("job", too_late)
        with pytest.raises(BadInput, match="has no zone"):
            member.set_end("job", latest.replace(tzinfo=None))


def test_extend_and_shorten_each_move_an_end_one_way(fleet, slotwise, client):
    assert "Its end is" in slotwise("claim job PGPU --until +5h")
    assert "slotwise shorten job --until +2h" in slotwise("extend job --until +2h", expect=1)
    assert "slotwise extend job --until +9h" in slotwise("shorten job --until +9h", expect=1)
    assert "not in the future" in slotwise("shorten job --until -1h", expect=2)
    end = (datetime.now(UTC) + timedelta(days=2)).replace(microsecond=0)
    slotwise(f"extend job --until {end.isoformat()}")
    assert client.get_claim("job").until == end
    assert "Its end" not in slotwise("extend job --until never")


def test_a_plan_without_a_server_reads_an_end_by_todays_date(slotwise, tmp_path):
    (tmp_path / "fleet.json").write_text(json.dumps({"hosts": [host("h", *gpus(1))]}))
    end = f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%dT%H:%M:%SZ}"
    assert json.loads(slotwise(f"plan --fleet fleet.json PGPU --until {end} --json"))["until"] == end


def test_the_default_binds_allocations_through_placement(fleet, client, api):
    def allocate(number):
        body = holding({api.uuid(f"h_dev_gpu{number}"): {"PGPU": 1}}, project="lab")
        return api.send("PUT", f"/allocations/{ident(str(number))}", body)

    client.set_default_quota({"PGPU": 1}, max_duration=3600)
    assert allocate(0).status_code == 204 and "placement.over_quota" in allocate(1).text
    (claim,) = client.claims(all_projects=True)
    assert claim.until == claim.created_at + timedelta(hours=1)


def test_the_console_sets_the_default_an_exemption_and_an_end(fleet, server, client):
    with session(server) as http:
        send(http, "quotas", {"project": "*", "class": "PGPU", "limit": "3"})
        send(http, "quotas", {"project": "*", "do": "duration", "duration": "8h"})
        send(http, "quotas", {"project": "lab", "do": "exempt"})
        send(http, "quotas", {"project": "lab", "class": "PGPU", "limit": "1"})
        assert send(http, "quotas", {"project": "*", "do": "exempt"}).status_code == 400
        claim = client.claim("job", ONE)
        text = words(http.get("quotas"))
        assert (
            "The default Claims last up to 8h PGPU 3" in text and "up to 8h, by default PGPU default" in text
        )
        assert "lab Exempt from the default PGPU" in text

        def set_end(until):
            fields = fields_of(http.get("claim?name=job")) | {"name": "job", "do": "end", "until": until}
            return send(http, "claim", fields)

        assert "lets a claim last 8h" in words(set_end("+9h"))
        shown = f"{claim.created_at + timedelta(hours=1):%Y-%m-%d %H:%M:%S} UTC"
        assert set_end(shown).is_redirect and f"Its end is {shown}" in words(http.get("claim?name=job"))


@pytest.mark.slow
def test_a_server_ends_a_claim_by_itself(user):
    serve = ("serve", "--listen", "127.0.0.1:0", "--silent-after", "1s")
    with user.running(*serve, until="serving"), Client(user.url, token=user.token) as client:
        client.report(host("h", *gpus(1)))
        claim = client.claim("job", ONE | {"until": "+2s"})
        eventually(lambda: client.get_claim("job").lapsed == "expired")
        assert next(event.at for event in client.events() if event.kind == "claim.expired") >= claim.until
