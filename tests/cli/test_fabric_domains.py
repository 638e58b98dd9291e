"""The list of domains, from its route to its command."""

import json
import re

import httpx
import pytest

from tests.support.two_spines import on_hosts, two_spines


@pytest.fixture
def fabric(client):
    with two_spines(client):
        client.claim("job", on_hosts("s1-l0-0", "no-leaf"))
        client.set_fault("s1-l1-3", "gpu0", "hot")
        yield


def test_the_tree(slotwise, fabric):
    rows = [re.split(r"(?<=\S)  +", line)[:5] for line in slotwise("fabric").splitlines()]
    assert rows == [
        ["DOMAIN", "HOSTS", "IDLE", "NEED ATTENTION", "FREE/TOTAL"],
        ["fleet", "18", "15", "1", "PGPU 31/36"],
        ["  spine s0", "8", "8", "0", "PGPU 16/16"],
        ["    leaf l0", "4", "4", "0", "PGPU 8/8"],
        ["    leaf l1", "4", "4", "0", "PGPU 8/8"],
        ["  spine s1", "9", "6", "1", "PGPU 13/18"],
        ["    leaf l0", "4", "3", "0", "PGPU 6/8"],
        ["    leaf l1", "4", "3", "1", "PGPU 7/8"],
        ["    hosts with no leaf", "1", "0", "0", "PGPU 0/2"],
        ["  hosts with no spine", "1", "1", "0", "PGPU 2/2"],
    ]


def test_a_part_of_the_tree(slotwise, fabric):
    def paths(options):
        return [domain["path"] for domain in json.loads(slotwise(f"fabric {options} --json"))]

    assert paths("--depth 1") == [[], ["s0"], ["s1"], [None]]
    assert paths("domains --within s1 l1") == [["s1", "l1"]]
    assert "There is no leaf 'l7' in spine 's1'" in slotwise("fabric --within s1 l7", expect=3)


def test_without_levels_it_says_how_to_set_them(slotwise):
    assert "slotwise fabric levels spine leaf" in slotwise("fabric")


def test_pages_add_up_to_the_list(server, client, fabric):
    headers, paths, query = {"Authorization": f"Bearer {server.token}"}, [], {"limit": 2}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        while query.get("after", "") is not None:
            page = http.get("/v1/fabric/domains", params=query).json()
            paths += (tuple(item["path"]) for item in page["items"])
            query["after"] = page["next"]
        assert http.get("/v1/fabric/domains", params={"after": "s1"}).status_code == 400
    assert paths == [domain.path for domain in client.fabric_domains()]
    assert len(paths) == 9


def test_a_level_that_no_host_has_is_pointed_out(slotwise, fabric):
    assert "warning" not in slotwise("fabric levels spine leaf")
    assert re.findall("No host has the attribute '(.*)'", slotwise("fabric levels spien leaf")) == ["spien"]
