"""The form's previews and edits of a gang that follows the fabric."""

import re

import pytest

from tests.console.test_fabric_page import words
from tests.console.test_sessions_and_forms import WHOLE, fields_of, send, session
from tests.support.two_spines import on_hosts, two_spines

POOL = {"machines": "6", "ware0": WHOLE, "count0": "1", "ware1": '["SRIOV_NET_VF",null,null]', "count1": "2"}
POOL |= {"paired1": "pcie_switch", "aligned1": "rail", "spares": "1", "segment_size": "3"}
FIELDS = {"name": "lab"} | {
    f"p0.{key}": value for key, value in (POOL | {"segment_attribute": "leaf"}).items()
}


@pytest.fixture
def admin(server, client):
    with two_spines(client), session(server) as http:
        client.claim("other", on_hosts("s0-l0-0", "s0-l1-0", "s1-l0-0"))
        yield http


def previewed_machines(response):
    """The host of each new machine, and whether it is a spare."""
    return [
        (name, bool(spare)) for spare, name in re.findall(r"lab \d+ (spare )?(s\d-l\d-\d)", words(response))
    ]


def machines(claim):
    return [(replica.host, replica.rank is None) for replica in claim.replicas]


def test_the_preview_is_what_is_granted_and_an_edit_keeps_the_rules(client, admin):
    preview = admin.get("new", params=FIELDS)
    assert send(admin, "new", FIELDS).status_code == 303
    claim = client.get_claim("lab")
    assert previewed_machines(preview) == machines(claim)
    assert claim.span == {"spine": 1, "leaf": 1}
    assert "pairs 1 pgpu with 2 sriov_net_vf, on pcie_switch. The span of lab: spine 1, leaf 1." in words(
        preview
    )

    fields = fields_of(admin.get("cluster?name=lab"))
    assert "Ask for 6 or 9" in admin.get("new", params=fields | {"p0.machines": "7"}).text
    preview = admin.get("new", params=fields | {"p0.machines": "9"})
    assert send(admin, "new", fields | {"p0.machines": "9"}).status_code == 303
    grown = client.get_claim("lab")
    assert (grown.uuid, grown.replicas[:6]) == (claim.uuid, claim.replicas)
    assert previewed_machines(preview) == machines(grown)[6:] and "The span of" not in preview.text


def test_a_pool_that_is_short_is_offered_whole_segments(admin):
    text = words(admin.get("new", params=FIELDS | {"p0.machines": "30", "fixes": "yes"}))
    # Seven idle hosts are in a leaf named l0, and seven in l1. Each seven hold 14 machines, or 4 segments.
    assert "lab is 6 machines short" in text and "Make it 24 machines" in text
